// Prints the commonest words of a file, or of standard input.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *text;
    long count;
} Word;

static int by_text(const void *a, const void *b) {
    return strcmp(((const Word *)a)->text, ((const Word *)b)->text);
}

static int by_count(const void *a, const void *b) {
    long more = ((const Word *)b)->count - ((const Word *)a)->count;
    return more ? (more > 0) - (more < 0) : by_text(a, b);
}

static void *resized(void *memory, size_t size) {
    if (!(memory = realloc(memory, size))) {
        fputs("wordfreq: out of memory\n", stderr);
        exit(1);
    }
    return memory;
}

// Bytes above 127 count as letters, which keeps UTF-8 words whole.
static int is_letter(unsigned char c) { return isalpha(c) || c > 127; }

int main(int argc, char **argv) {
    long top = 0;
    FILE *input = stdin;
    for (int i = 1; i < argc; i++) {
        if (!strncmp(argv[i], "--top=", 6)) {
            top = atol(argv[i] + 6);
        } else if (!(input = fopen(argv[i], "r"))) {
            perror(argv[i]);
            return 1;
        }
    }

    size_t size = 0, room = 4096, got;
    char *text = resized(NULL, room);
    while ((got = fread(text + size, 1, room - size - 1, input)))
        if ((size += got) == room - 1) text = resized(text, room *= 2);
    text[size] = 0;

    Word *words = resized(NULL, (size / 2 + 1) * sizeof *words);
    long total = 0, distinct = 0;
    for (size_t i = 0; i < size; i++) {
        text[i] = is_letter(text[i]) ? tolower((unsigned char)text[i]) : 0;
        if (text[i] && (!i || !text[i - 1])) words[total++] = (Word){text + i, 1};
    }
    qsort(words, total, sizeof *words, by_text);
    for (long i = 0; i < total; i++) {
        if (distinct && !by_text(&words[distinct - 1], &words[i])) words[distinct - 1].count++;
        else words[distinct++] = words[i];
    }
    qsort(words, distinct, sizeof *words, by_count);
    for (long i = 0; i < distinct && i < top; i++) printf("%ld %s\n", words[i].count, words[i].text);
    return 0;
}
