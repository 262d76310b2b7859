import sys

from oxios_server.cli import main

sys.exit(main())
