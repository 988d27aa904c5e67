import sys

from arthroquant.cli.main import main

sys.exit(main())
