"""`python -m returnscan.workbook.record` is another name for `returnscan record`."""

if __name__ == "__main__":
    import sys

    from returnscan.cli import main

    sys.exit(main(["record", *sys.argv[1:]]))
