from vllm_deepseek_ocr.core.text import tables


def test_plain_text_loses_only_the_tags_of_a_table():
    table = '<table><tr><td colspan="2">a<br>b</td><th>c</th></tr></table>'
    assert tables.plain(table) == "a b c"
    assert tables.plain("if x <three and y> two") == "if x <three and y> two"
