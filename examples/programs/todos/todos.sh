# oxios has checked the arguments: each is --marker=WORD, and the last is the path.
for word; do
    shift
    case $word in
        --marker=*) set -- "$@" -e "${word#--marker=}" ;;
        *) set -- "$@" -- "$word" ;;
    esac
done
grep -rHnIwF --exclude-dir=.git "$@"
# For grep, 1 only means that nothing matched.
[ $? -le 1 ]
