def _run() -> None:
    """Run standard input as the main module, with tracebacks that show its lines and no others."""
    import sys

    # A project's own files must not stand in for the modules that this needs.
    work_folder = sys.path.pop(0)
    import ast
    import contextlib
    import os

    scope = globals()
    del scope["_run"]
    source = sys.stdin.buffer.read().decode("utf-8-sig")
    # multiprocessing's children import the main module from its file.
    scope["__file__"] = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"code-{os.getpid()}.py")
    # In a full folder nothing can be written, and the program may be there to empty it.
    with contextlib.suppress(OSError), open(scope["__file__"], "w", encoding="utf-8") as file:
        file.write(source)

    import linecache

    def parse(text: str) -> ast.Module:
        try:
            return ast.parse(text, "code.py")
        except SyntaxError as error:
            # Models write a string's \n with one backslash, which JSON has since made a line break.
            lines, at = text.split("\n"), error.lineno or 0
            if not error.msg.startswith("unterminated") or not 0 < at < len(lines):
                raise
            lines[at - 1 : at + 1] = ["\\n".join(lines[at - 1 : at + 1])]
            try:
                return parse("\n".join(lines))
            except (SyntaxError, RecursionError):
                raise error from None

    def show_files(program: ast.Module) -> None:
        """A program that fails on a file's content has usually guessed its layout."""
        texts = [node.value for node in ast.walk(program) if isinstance(node, ast.Constant)]
        for name in [text for text in dict.fromkeys(texts) if isinstance(text, str) and os.path.isfile(text)][
            :2
        ]:
            try:
                with open(name, encoding="utf-8") as file:
                    start = "".join(file.read(300).splitlines(True)[:4])
            except (OSError, ValueError):
                continue
            print(f"{name} starts with:\n{start.rstrip()}", file=sys.stderr)

    # A fixed name, so that the same mistake gives the same result.
    linecache.cache["code.py"] = (len(source), None, source.splitlines(True), "code.py")
    sys.path.insert(0, work_folder)
    program = ast.Module([], [])
    try:
        program = parse(source)
        names = [node for node in ast.walk(program) if isinstance(node, ast.Attribute)]
        # A forgotten import of the standard library costs a turn, and has only one remedy.
        used = {node.value.id for node in names if isinstance(node.value, ast.Name)}
        for name in used & {"collections", "csv", "datetime", "json", "math", "os", "re", "shutil", "sys"}:
            sys.path.remove(work_folder)
            scope[name] = __import__(name)
            sys.path.insert(0, work_folder)
        last = program.body[-1] if program.body else None
        shown = last.value if isinstance(last, (ast.Expr, ast.Return)) else None
        statements = ast.Module(program.body[:-1] if shown else program.body, [])
        exec(compile(statements, "code.py", "exec"), scope)  # noqa: S102
        value = eval(compile(ast.Expression(shown), "code.py", "eval"), scope) if shown else None
        if value is not None:
            print(value)
    except Exception as error:  # noqa: BLE001
        sys.path[:] = [folder for folder in sys.path if folder != work_folder]
        import traceback

        frames = error.__traceback__
        # An empty program is one that did not parse, so no frame is its own.
        traceback.print_exception(type(error), error, frames.tb_next if frames and program.body else None)
        if isinstance(error, ModuleNotFoundError):
            print("It is not installed. Use the standard library instead.", file=sys.stderr)
        elif isinstance(error, (AttributeError, LookupError, TypeError, ValueError)):
            show_files(program)
        sys.exit(1)


_run()
