import ast
import gc

from selfdebug.sandbox.languages.python.syntax import parse_python


def test_other_code_may_parse_whenever_garbage_is_collected():
    def parse_too(*_):
        ast.parse("1")

    gc.callbacks.append(parse_too)
    try:
        module = parse_python("x = [1, 2]\n" * 2000)
    finally:
        gc.callbacks.remove(parse_too)

    assert len(module.body) == 2000 and gc.isenabled()
