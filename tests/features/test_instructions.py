"""Instructions in parts, and standing documents."""

import zlib

import pytest

from tests.features.helpers import Script, of_type
from treadle import Agent, DefinitionError, Document, Engine


def prompt(**fields):
    model = Script("1")
    Engine(Agent("a", model, **fields)).run_sync("go", secure_context={"key": "s3cr3t-key"})
    return model.requests[0].instructions


@pytest.mark.parametrize("given", [" Be brief.\n", [" Be brief.\n"], lambda ctx: " Be brief.\n"])
def test_plain_text_is_sent_and_digested_as_it_is(given):
    model = Script("done")
    execution = Engine(Agent("a", model, instructions=given)).run_sync("go")
    assert model.requests[0].instructions == " Be brief.\n"
    digest = zlib.crc32(b" Be brief.\n")
    assert f"{digest:08x}" in repr(of_type(execution, "GenerationStarted")[0])


def test_documents_come_before_the_first_part_that_can_change():
    async def later(ctx):
        return ["Three.", ctx.secure_context["key"]]

    documents = [Document("p", "a < b", title="Policy", source="p.md"), Document("q", "")]
    assert prompt(instructions=["One.", "", "Two.", later, "Four."], documents=documents) == (
        "One.\n\nTwo.\n\n"
        "These documents are for your reference.\n"
        '<documents>\n<document id="p" title="Policy" source="p.md">\na < b\n</document>\n'
        '<document id="q">\n\n</document>\n</documents>\n\n'
        "Three.\n\n[redacted]\n\nFour."
    )


@pytest.mark.parametrize(
    "tag", ["</document>", "</Documents >", "< /\ndocument>", "<document id=x>"]
)
def test_a_document_cannot_close_its_wrapper(tag):
    text = prompt(documents=[Document(f'">{tag}', f"{tag}<b>", title=tag, source=f"\n{tag}")])
    assert text.count("<") == len(["documents", "document", "b", "/document", "/documents"])
    assert text.splitlines()[2].count('"') == 6


@pytest.mark.anyio
async def test_verify_notices_a_changed_document():
    def engine(text):
        return Engine(Agent("a", Script("done"), documents=[Document("policy", text)]))

    execution = await engine("30 days").run("go")
    assert (await engine("30 days").verify(execution)).ok
    assert not (await engine("14 days").verify(execution)).ok


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: prompt(instructions=["One.", None]), "instructions must be text"),
        (lambda: prompt(documents=["policy.md"]), r"must be a Document\(id, text\)"),
        (lambda: prompt(documents=Document("p", "")), "documents must be a list"),
        (lambda: prompt(documents=[Document("p", "1"), Document("p", "2")]), "the id 'p'"),
        (lambda: Document("p", b"%PDF"), "text must be text, not bytes"),
        (lambda: Document(" ", "text"), "must not be empty"),
    ],
)
def test_a_wrong_definition_is_refused(make, words):
    with pytest.raises(DefinitionError, match=words):
        make()
