"""`python -m gradops`."""

from gradops.cli import main

raise SystemExit(main())
