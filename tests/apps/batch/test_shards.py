import json

import pytest

from testkit.command import vllm_ocr
from testkit.pdfs import write_pdf
from vllm_deepseek_ocr.apps.batch.inputs import Shard

pytestmark = pytest.mark.usefixtures("inline_workers")


def test_shards_share_out_a_corpus_wherever_it_lies(run, stand_in, tmp_path, out):
    names = [f"{number % 2}/{number}.pdf" for number in range(9)]
    for mark, name in enumerate(names):
        write_pdf(tmp_path / "in0" / name, [mark], lines=1)
    read = []
    for number in (1, 2, 3):
        corpus = (tmp_path / f"in{number - 1}").rename(tmp_path / f"in{number}")
        own = [document.source for document in run(corpus, shard=f"{number}/3")]
        report = json.loads((out / f"report-{number}-of-3.json").read_text())
        assert own == [document["source"] for document in report["documents"]] != []
        read += own
    assert (sorted(read), stand_in.marks) == (sorted(names), list(range(9)))
    assert not (out / "report.json").exists()
    run(corpus)
    assert len(stand_in.seen) == 9


def test_the_rule_is_fixed_and_blind_to_how_accents_are_stored():
    def shard_of(name):
        [number] = [number for number in range(1, 101) if Shard(number, 100).holds(name)]
        return number

    # SHA-256("abc") is ba7816bf...f20015ad, which is 65 modulo 100.
    assert shard_of("abc") == 66
    assert shard_of("caf\u00e9.pdf") == shard_of("cafe\u0301.pdf")
    assert shard_of("not utf-8 \udcff")


@pytest.mark.full
def test_an_empty_shard_is_no_error(stand_in, tmp_path, out):
    pdf = write_pdf(tmp_path / "abc")
    done = vllm_ocr("convert", pdf, "-o", out, "--server", stand_in.url, "--shard=1/100")
    assert (done.returncode, "report-1-of-100.json" in done.stdout) == (0, True)
    assert stand_in.seen == []


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "1/0", "a/b", ""])
def test_a_wrong_shard(run, tmp_path, shard):
    with pytest.raises(ValueError, match="not a shard"):
        run(write_pdf(tmp_path / "a.pdf"), shard=shard)
