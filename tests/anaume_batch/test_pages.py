"""Jobs that read whole pages, and write them corrected."""

import codecs
import json
import signal

import pytest

import anaume
from anaume.errors import AnaumeError
from tests.anaume_batch.in_process import run
from tests.anaume_batch.jobs import job_folder, killed_at_change, patched, read_table, saved_parts

FLAGS = "--task", "correct", "--confusion", "山|海", "--threshold", "0"
PAGE = "  雨が\r\n山。\r\n\r\n雨が海。\r\n\f"
# As Tesseract 5.3 starts them, except for PAGE XML, which it does not write.
MARKUP = {
    "hOCR": """<?xml version="1.0" encoding="UTF-8"?>
<html xmlns="http://www.w3.org/1999/xhtml" xml:lang="en" lang="en">
 <head>
  <meta name='ocr-system' content='tesseract 5.3.0' />
""",
    "ALTO XML": '<?xml version="1.0" encoding="UTF-8"?>\n<alto xmlns="http://www.loc.gov/standards/alto/ns-v3#">\n',
    "PAGE XML": """<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<!-- image -> text -->
<pc:PcGts xmlns:pc="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">
""",
    "Tesseract's TSV": "level\tpage_num\tblock_num\tpar_num\tline_num\tword_num\tleft\ttop\twidth\theight\tconf\ttext\n"
    "5\t1\t1\t1\t1\t1\t30\t35\t58\t22\t95.000000\t雨\n",
}


@pytest.fixture(scope="module")
def correct(model):
    with anaume.load(model) as loaded:
        yield lambda text: loaded.correct(text, confusions=[["山", "海"]], threshold=0)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_pages_differ_from_their_input_only_in_the_corrections(model, correct, tmp_path):
    def pages(change):
        page = change(PAGE)
        return {
            "a.txt": page.encode(),
            "b/mark.TXT": page.encode("utf-8-sig"),
            "b/wide.txt": codecs.BOM_UTF16_BE + page.encode("utf-16-be"),
            "windows.txt": change(PAGE + "これは、日本語で書かれた文章です。").encode("cp932"),
            "long.txt": change(PAGE + "\n" * 50_000 + "雨が降る。" * 200 + PAGE).encode(),
            "like a table.txt": change("id,text\n1,雨が山\n").encode(),
            "blank.txt": b" \n\f",
            "empty.txt": b"",
        }

    source = write(tmp_path / "in", pages(str) | {"a.png": b"\x89PNG\xff", "a.hocr": MARKUP["hOCR"]})
    said = run(model, source, tmp_path / "out", *FLAGS)
    assert ("leaves out 2." in said, "8 records, 8 answered" in said, correct(PAGE).text != PAGE) == (True,) * 3
    assert read(tmp_path / "out") == pages(lambda text: correct(text).text)


def test_one_page_goes_to_a_file_a_folder_or_a_row(model, correct, tmp_path):
    page = write(tmp_path, {"page.txt": (text := "雨が海。雨が\n山。\n")}) / "page.txt"
    for output, written in [("fixed.txt", "fixed.txt"), ("v1.0/", "v1.0/page.txt"), ("a.csv/", "a.csv/page.txt")]:
        run(model, page, f"{tmp_path}/{output}", *FLAGS)
        assert (tmp_path / written).read_text("utf-8") == correct(text).text
    assert "--format" not in run(model, page, tmp_path / "page.csv", *FLAGS, "--format", "page")
    assert [row["corrected"] for row in read_table(tmp_path / "page.csv")] == [correct(text).text]
    assert "pass --format page" in run(model, page, tmp_path / "lines.csv", *FLAGS)
    assert len(read_table(tmp_path / "lines.csv")) == 2


def test_a_bad_page_is_copied_as_it_is(model, correct, tmp_path):
    files = {"a.txt": b"\xff" + PAGE.encode(), "b.txt": PAGE.encode("utf-8-sig") + b"\xff", "c.txt": PAGE.encode()}
    said = run(model, write(tmp_path / "in", files), tmp_path / "out", *FLAGS, "--encoding", "utf-8", code=4)
    assert "a.txt: The page is not valid utf-8." in said
    assert read(tmp_path / "out") == files | {"c.txt": correct(PAGE).text.encode()}


def test_a_correction_that_the_encoding_lacks_is_left_out(model, tmp_path):
    with anaume.load(model) as loaded:
        best = loaded.rank(["a 山 b", "a 海 b", "a 雨 b", "a ~ b"]).ranking[0].text[2]
    page = write(tmp_path, {"page.txt": "a ~ b"}) / "page.txt"
    flags = "--task", "correct", "--confusion", f"~|{best}", "--threshold", 0, "--encoding", "cp1252"
    assert f"cp1252 has no '{best}'" in run(model, page, tmp_path / "out.txt", *flags, code=4)
    assert (tmp_path / "out.txt").read_text() == "a ~ b"


@pytest.mark.parametrize(
    ("source", "output", "words"),
    [
        ("in", "in", "inside the input folder"),
        ("in", "in/out", "inside the input folder"),
        ("in/a.txt", "in/", "over or inside the input"),
        ("in", ".", "over or inside the input"),
        ("links", "in", "over or inside the input"),
        ("manifest", "out", "would be written outside"),
        ("in", "out.txt", "must be a folder"),
        ("in", "manifest", "is not a folder"),
        ("in", "out.json", "in / for a folder"),
        ("tables", "out", "has no .txt files"),
        ("tables/a.csv", "out", "is not a page"),
    ],
)
def test_not_even_force_writes_over_the_input_or_to_a_wrong_place(model, tmp_path, source, output, words):
    manifest = json.dumps([{"prefix": f"{tmp_path}/tables/"}, "../in/a.txt"])
    write(tmp_path, {"in/a.txt": PAGE, "in/in/b.txt": PAGE, "tables/a.csv": "text\n雨", "manifest": manifest})
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.txt").symlink_to("../in/a.txt")
    before = read(tmp_path)
    with pytest.raises(AnaumeError, match=words):
        run(model, tmp_path / source, f"{tmp_path}/{output}", *FLAGS, "--force")
    assert read(tmp_path) == before


def test_other_files_stay_and_a_page_that_was_edited_is_replaced_only_if_asked(model, correct, tmp_path):
    source, output = write(tmp_path / "in", {"a.txt": PAGE}), write(tmp_path / "out", {"a.txt": "mine", "b.txt": "b"})
    for _ in ("before the job", "after it"):
        with pytest.raises(AnaumeError, match=r"already has pages such as a\.txt\. .* edited or deleted"):
            run(model, source, output, *FLAGS)
        assert read(output) == {"a.txt": b"mine", "b.txt": b"b"}
        run(model, source, output, *FLAGS, "--force")
        assert "Earlier runs did 1." in run(model, source, output, *FLAGS)
        assert read(output) == {"a.txt": correct(PAGE).text.encode(), "b.txt": b"b"}
        write(output, {"a.txt": "mine"})


KILLED_AT_PAGE = """
import os, sys
def audit(event, paths):
    if event == "os.rename" and str(paths[1]).endswith("1.txt"):
        os.kill(os.getpid(), 9)
sys.addaudithook(audit)
"""


def test_a_job_resumes_after_a_kill_while_it_answers_and_while_it_writes(batch, correct, tmp_path):
    pages = {f"{number}.txt": PAGE + "雨が降る。" * (200 + number) for number in range(3)}
    source, output = write(tmp_path / "in", pages), tmp_path / "out"
    batch(source, output, *FLAGS, env=killed_at_change(tmp_path / "first", 3), code=-signal.SIGKILL)
    assert (len(saved_parts(output)), output.exists()) == (1, False)
    killed = batch(source, output, *FLAGS, env=patched(tmp_path / "second", KILLED_AT_PAGE), code=-signal.SIGKILL)
    assert ("1 of 3 records are done" in killed.stderr, [page.name for page in output.glob("*.txt")]) == (
        True,
        ["0.txt"],
    )
    assert "Earlier runs did 3." in batch(source, output, *FLAGS).stderr
    assert read(output) == {name: correct(text).text.encode() for name, text in pages.items()}
    assert (len([*output.iterdir()]), [*read(job_folder(output))]) == (3, ["job.json"])


@pytest.mark.parametrize("kind", MARKUP)
def test_words_with_positions_are_recognized(model, request, tmp_path, kind):
    source, words = write(tmp_path / "in", {"a.txt": MARKUP[kind]}), f"is {kind}, .* text output"
    for given, output in [(source, "out"), (source, "out.csv"), (source / "a.txt", "out.jsonl")]:
        with pytest.raises(AnaumeError, match=words):
            run(model, given, tmp_path / output, *FLAGS)
    run(model, source, tmp_path / "out.csv", *FLAGS, "--format", "text")
    refused = request.getfixturevalue("anaume")("correct", "-", input="\ufeff" + MARKUP[kind])
    assert (refused.returncode, f"Standard input is {kind}" in refused.stderr) == (1, True)
