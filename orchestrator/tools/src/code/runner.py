def _run() -> None:
    """Run standard input as the main module, with tracebacks that show its lines and no others."""
    import sys

    # A project's own files must not stand in for the modules that this needs.
    work_folder = sys.path.pop(0)
    import os

    scope = globals()
    del scope["_run"]
    source = sys.stdin.buffer.read().decode("utf-8-sig")
    # multiprocessing's children import the main module from its file.
    scope["__file__"] = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"code-{os.getpid()}.py")
    with open(scope["__file__"], "w", encoding="utf-8") as file:
        file.write(source)

    import linecache

    # A fixed name, so that the same mistake gives the same result.
    linecache.cache["code.py"] = (len(source), None, source.splitlines(True), "code.py")
    sys.path.insert(0, work_folder)
    try:
        exec(compile(source, "code.py", "exec"), scope)  # noqa: S102
    except Exception as error:  # noqa: BLE001
        sys.path[:] = [folder for folder in sys.path if folder != work_folder]
        import traceback

        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames and frames.tb_next)
        sys.exit(1)


_run()
