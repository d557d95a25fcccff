"""How the corrections files of several people add up."""

import json
import shutil

import pytest

from testkit.command import report_in
from testkit.outputs import block
from testkit.pdfs import page_text, write_pdf
from tests.support.assembling import at, page_of
from tests.support.correcting import change, correct, entry, saver
from vllm_deepseek_ocr.documents.corrections.ledger import Correction, Corrections


@pytest.fixture
def run(in_virtual_time, memory_engine):
    return lambda path, **settings: in_virtual_time(path, check=False, **settings)


@pytest.fixture
def pdf(tmp_path):
    return write_pdf(tmp_path / "a.pdf", [1, 2, 3])


@pytest.fixture
def folder(out):
    return out / "a.pdf"


@pytest.fixture
def save(run, pdf, folder):
    run(pdf)
    return saver(folder)


@pytest.fixture
def texts(run, pdf, out):
    """Runs twice, which must change nothing. Gives two pages' texts, and those in conflict."""

    def once():
        [document] = run(pdf)
        found = report_in(out)["documents"][0]["corrections"]
        assert (document.problems, found["unfit"]) == ((), [])
        rivals = [(one["page"], one["text"]) for one in found["conflicts"]]
        return [*(page.markdown for page in document.pages[:2]), *rivals]

    def texts():
        first = once()
        assert once() == first
        return first

    return texts


@pytest.mark.parametrize("name", ["corrections.json", "corrections (1).json"])
def test_a_save_from_an_older_page_undoes_nothing(save, texts, name):
    save(first := change(1, "Ann."))
    texts()
    save(change(1, "Ann again.", made_on="Ann."))
    texts()
    save(first, change(2, "Bob."), name=name)
    assert texts() == ["Ann again.", "Bob."]


def test_nor_does_one_in_the_released_format_which_holds_all_it_knows(save, texts):
    save(entry(1, "Ann."))
    texts()
    save(entry(1, "Ann again."))
    assert texts()[0] == "Ann again."
    save(entry(1, "Ann."), entry(2, "Bob."))
    assert texts() == ["Ann again.", "Bob."]


@pytest.mark.parametrize("second", [change, entry])
@pytest.mark.parametrize("is_run_between", [True, False])
def test_a_conflict_keeps_both_texts(save, texts, run, pdf, out, second, is_run_between, caplog):
    save(change(2, "Ann."))
    if is_run_between:
        texts()
    save(second(2, "Bob."), name="corrections 2.json")
    assert texts()[1:] == ["Ann.", (2, "Bob.")]
    assert run(pdf, review=True)[0].problems == ()
    assert "page 2: two corrections conflict" in caplog.text
    assert "Two corrections conflict" in (out / "index.html").read_text()


@pytest.mark.parametrize(("loser", "winner"), [("Ann.", "Bob."), ("Bob.", "Ann.")])
def test_a_conflict_is_settled_either_way(save, texts, folder, loser, winner):
    save(change(2, "Ann."), change(2, "Bob."))
    texts()
    save(change(2, winner, made_on=loser))
    assert texts()[1:] == [winner]
    assert loser in (folder / "earlier/1/corrections.json").read_text()


def test_the_same_change_by_two_people_is_no_conflict(save, texts):
    save(change(1, "Same."), change(1, "Better.", made_on="Same."), change(1, "Same."))
    save(change(2, "Same."), change(2, "Same."), name="Corrections.json")
    assert texts() == ["Better.", "Same."]


def test_a_change_can_be_taken_back_made_again_and_mended_by_hand(save, texts):
    for one in (change(1, "Mine."), change(1, page_text(1), "Mine."), last := change(1, "Mine.")):
        save(one)
        assert texts() == [one["text"], page_text(2)]
    save(last | {"text": "By hand."})
    assert texts() == ["By hand.", page_text(2)]


def test_a_file_written_by_hand_always_counts(save, texts, folder):
    for text in ("One.", "Two.", "One.", page_text(1)):
        correct(folder, 1, text)
        assert texts()[0] == text


@pytest.mark.parametrize(
    "name", ["CORRECTIONS.JSON", "corrections - Copy.json", "Ann's corrections.json.txt"]
)
def test_a_file_counts_under_any_likely_name(save, texts, folder, name):
    save(change(1, "Mine."), name=name)
    (folder / f"._{name}").write_bytes(b"\0\5\26\7")
    assert texts()[0] == "Mine."


def test_a_file_in_the_wrong_folder_is_named(save, texts, out, caplog):
    save(change(1, "Mine."), to=out)
    assert texts()[0] == page_text(1)
    assert "Move it into its document's folder" in caplog.text


@pytest.mark.parametrize("name", ["corrections.json", "corrections (1).json"])
def test_another_documents_file_is_refused(save, texts, run, pdf, folder, out, tmp_path, name):
    save(change(2, "Mine."))
    texts()
    run(write_pdf(tmp_path / "b.pdf", [1, 9]))
    saver(out / "b.pdf")(change(1, "Theirs."), name=name, to=folder)
    [document] = run(pdf)
    assert f"{name} was saved for another document, 'b.pdf'" in document.problems[0]
    (folder / name).unlink()
    assert document.pages[0].markdown == page_text(1)
    assert texts() == [page_text(1), "Mine."]


def test_a_nameless_file_that_fits_nowhere_leaves_no_trace(save, texts, run, pdf, folder, out):
    save(change(2, "Mine."))
    stray = folder / "corrections (1).json"
    stray.write_text(json.dumps({"corrections": [entry(1, "Theirs.", page_text(9))]}))
    run(pdf)
    assert len(report_in(out)["documents"][0]["corrections"]["unfit"]) == 1
    stray.unlink()
    assert texts() == [page_text(1), "Mine."]


def test_a_save_for_an_earlier_version_of_the_input_applies(save, texts, pdf):
    write_pdf(pdf, [1, 2, 3, 4])
    texts()
    save(change(2, "Mine."))
    assert texts()[1] == "Mine."


def test_corrections_outlast_starting_over(save, texts, folder):
    for page in (1, 2):
        save(change(page, f"Mine {page}."))
        texts()
    shutil.rmtree(folder / ".pages")
    assert texts() == ["Mine 1.", "Mine 2."]


def test_a_correction_that_has_followed_its_text_can_be_taken_back(save, run, pdf, memory_engine):
    save(change(1, "Mine."))
    run(pdf)
    memory_engine.answer = lambda seen: block("title", "New") + block("text", page_text(1))
    assert run(pdf, redo=1)[0].pages[0].blocks[1].text == "Mine."
    save(change(1, page_text(1), made_on="Mine.") | {"block": "p1-b2"})
    assert run(pdf)[0].pages[0].blocks[1].text == page_text(1)


@pytest.mark.parametrize("content", ["{", '{"corrections": [], "taken": 3}'])
def test_a_damaged_record_stops_only_its_own_document(save, run, pdf, folder, tmp_path, content):
    (record := folder / ".corrections.json").write_text(content)
    damaged, other = run([pdf, write_pdf(tmp_path / "b.pdf")])
    assert ("damaged record" in damaged.error, other.error, record.read_text()) == (
        True,
        None,
        content,
    )


def test_a_damaged_file_stops_no_other(save, run, pdf, folder):
    (folder / "corrections (1).json").write_text("{")
    save(change(1, "Mine."))
    [document] = run(pdf)
    assert (document.pages[0].markdown, len(document.problems)) == ("Mine.", 1)


def test_corrections_outlive_an_older_file_a_damaged_one_and_a_new_reading(run, pdf, folder):
    run(pdf)
    for page in (1, 2):
        correct(folder, page, f"Mine {page}.")
        run(pdf)
    (folder / "corrections.json").write_text('{"corrections": [{"page": "1"}]}')
    [document] = run(pdf, mode="base")
    assert [page.markdown for page in document.pages[:2]] == ["Mine 1.", "Mine 2."]
    assert 'Entry 1 of corrections.json needs a number as "page"' in document.problems[0]

    (folder / "corrections.json").unlink()
    assert run(pdf, mode="base")[0].pages[0].markdown == page_text(1)
    assert "Mine 2." in (folder / "earlier/2/corrections.json").read_text()


def test_a_second_download_counts_and_a_replaced_correction_is_kept(run, pdf, folder):
    run(pdf)
    correct(folder, 1, "First.")
    run(pdf)
    correct(folder, 1, "Second.")
    (folder / "corrections.json").rename(folder / "corrections (1).json")
    assert run(pdf)[0].pages[0].markdown == "Second."
    assert "First." in (folder / "earlier/1/corrections.json").read_text()


@pytest.mark.parametrize(
    ("correction", "is_unfit"),
    [
        (Correction(1, "p1-b1", "Yes", "Maybe"), False),
        (Correction(1, "p1-b3", "Yas", "No"), True),
        (Correction(1, "p1-b3", "Yes", "No", file="other.png"), True),
    ],
)
def test_a_correction_never_lands_on_another_block(correction, is_unfit):
    page = page_of(1, [at(100, text) for text in ("Maybe", "No", "Yes")], file="a.png")
    assert Corrections([correction]).applied(page) == (page, [correction] * is_unfit)


def test_one_that_no_longer_fits_is_reported_at_every_run(run, memory_engine, pdf, folder, out):
    run(pdf, review=True)
    correct(folder, 2, "Mine.")
    memory_engine.answer = lambda seen: block("text", page_text(9))
    for settings in ({"redo": 2}, {}):
        assert run(pdf, **settings)[0].pages[1].markdown == page_text(9)
        [unfit] = report_in(out)["documents"][0]["corrections"]["unfit"]
        assert (unfit["page"], unfit["text"]) == (2, "Mine.")
    assert "Corrections that no longer fit: 1" in (folder / "review.html").read_text()
    assert "no longer fits" in (out / "index.html").read_text()
