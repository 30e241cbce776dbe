"""`python -m gpuprofile_cli` is the `gpuprofile` command, for a checkout that is not installed."""

from gpuprofile_cli.main import main

if __name__ == "__main__":
    main()
