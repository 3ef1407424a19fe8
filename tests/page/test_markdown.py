"""The tree that the page builds Markdown from."""

import msgspec
import pytest

from treadle_tools.server.viewing import markdown


def outline(nodes):
    return "".join(n if isinstance(n, str) else f"{n.tag}({outline(n.children)})" for n in nodes)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Hi\n\n**a** `b`\nc", "h1(Hi)p(strong(a) code(b)br()c)"),
        ("- a\n- ~~b~~", "ul(li(a)li(s(b)))"),
        ("```py\n<b>\n```", "pre(<b>)"),
        ("a|b\n-|-\n1|2", "table(thead(tr(th(a)th(b)))tbody(tr(td(1)td(2))))"),
        ("<button>Approve</button>", "p(<button>Approve</button>)"),
        ("![x](https://a.example/x.png)", "p(!a(x))"),
        ("[note]: # (unseen)", "p([note]: # (unseen))"),
    ],
)
def test_markdown_becomes_a_tree(text, expected):
    assert outline(markdown.parse(text)) == expected


def test_a_text_that_would_swamp_the_page_is_left_plain_or_flattened():
    assert markdown.parse("x" * (markdown.LONGEST + 1)) is None
    assert markdown.parse("a|" * 100 + "\n" + "-|" * 100 + "\n" + "b\n" * 80) is None
    assert b'"deep"' in msgspec.json.encode(markdown.parse("*" * 3000 + "deep" + "*" * 3000))
