from agentctl.runtime.observer import origin_of


def test_the_same_code_in_two_files_is_placed_in_each():
    files = []
    for name in ("first.py", "second.py"):
        scope = {}
        exec(compile("def agent():\n    yield 'hi'\n", name, "exec"), scope)
        generator = scope["agent"]()
        origin = origin_of(next(generator), generator, scope["agent"])
        files.append((origin.file, origin.line, origin.type))
    assert files == [("first.py", 2, "str"), ("second.py", 2, "str")]


def test_a_yield_from_is_followed_to_the_line_that_yielded():
    def helper():
        yield "hi"

    def agent():
        yield from helper()

    generator = agent()
    assert origin_of(next(generator), generator, agent).source == 'yield "hi"'
