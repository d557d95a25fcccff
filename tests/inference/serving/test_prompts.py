import openai
import pytest
from vllm import SamplingParams

from testkit.checkpoints import BOS
from testkit.data import blotches, data_url
from testkit.engines import TASK, generate, request, tokens
from testkit.servers import user

PAGE, OTHER = blotches(200, 100, 1), blotches(200, 100, 2)
MARKDOWN = "<|grounding|>Convert the document to markdown."
SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
REPLY = {"role": "assistant", "content": "Some text."}
PDF = {"type": "file", "file": {"file_data": "JVBERi0="}}

SHAPES = {
    "image only": ([user(PAGE)], [PAGE], MARKDOWN),
    "blank text": ([user(" \n", PAGE)], [PAGE], MARKDOWN),
    "text after": ([user(PAGE, TASK)], [PAGE], TASK),
    "text before": ([user(TASK, PAGE)], [PAGE], TASK),
    "text around": ([user("One.", PAGE, "Two.")], [PAGE], "One.\nTwo."),
    "stray spaces": ([user(PAGE, f"\n {TASK} \r\n")], [PAGE], TASK),
    "typed": ([user(PAGE, f"<image>\n{TASK}")], [PAGE], TASK),
    "typed without newline": ([user(f"<image>{TASK}", PAGE)], [PAGE], TASK),
    "typed last": ([user(f"{TASK} <image>", PAGE)], [PAGE], TASK),
    "typed alone": ([user("<image>", PAGE)], [PAGE], MARKDOWN),
    "bare URL": ([user({"image_url": data_url(PAGE)}, TASK)], [PAGE], TASK),
    "system": ([SYSTEM, user(PAGE, TASK)], [PAGE], TASK),
    "new image": ([user(OTHER, "Old."), REPLY, user(PAGE, TASK)], [PAGE], TASK),
    "follow-up": (
        [SYSTEM, user(OTHER), REPLY, user(PAGE), REPLY, {"role": "user", "content": TASK}],
        [PAGE],
        TASK,
    ),
    "typed follow-up": ([user(PAGE), REPLY, user(f"<image>\n{TASK}")], [PAGE], TASK),
    "broken old image": ([user(b"junk"), REPLY, user(PAGE, TASK)], [PAGE], TASK),
    "two images": ([user(PAGE, TASK, OTHER)], [PAGE, OTHER], TASK),
    "text, then image": ([user(TASK), user(PAGE)], [PAGE], TASK),
    "images, then text": ([user(PAGE), user(OTHER), user(TASK)], [PAGE, OTHER], TASK),
    "unanswered turn": ([user(OTHER, "Old."), user(PAGE, TASK)], [PAGE], TASK),
    "image from a tool": (
        [user(TASK), user(PAGE) | {"role": "tool", "tool_call_id": "1"}],
        [PAGE],
        TASK,
    ),
    "no image": ([SYSTEM, user(TASK)], [], TASK),
}


@pytest.mark.parametrize("name", SHAPES)
def test_every_chat_shape_is_the_offline_prompt(server, llm1, name):
    messages, pages, task = SHAPES[name]
    [expected] = generate(llm1, request(*pages, task=task))
    answer = server.chat(messages=messages)
    assert answer.prompt_token_ids == expected.prompt_token_ids
    assert answer.choices[0].token_ids == tokens(expected)
    [offline] = llm1.chat(messages, SamplingParams(temperature=0, max_tokens=16))
    assert offline.prompt_token_ids == expected.prompt_token_ids
    assert tokens(offline) == tokens(expected)


def test_the_prompt_is_the_authors(server, llm1):
    ids = server.chat(TASK, PAGE).prompt_token_ids
    assert llm1.get_tokenizer().decode(ids) == f"{BOS}{'<image>' * 273}\n{TASK}"


def test_an_answer_can_be_continued(server, llm1):
    extra = {"continue_final_message": True, "add_generation_prompt": False}
    answer = server.chat(messages=[user(PAGE, TASK), REPLY], extra=extra)
    [expected] = generate(llm1, request(PAGE, task=TASK + REPLY["content"]))
    assert answer.prompt_token_ids == expected.prompt_token_ids


def test_a_chat_template_of_the_users_own_wins(llm1):
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    [output] = llm1.chat([SYSTEM, user(PAGE, TASK)], SamplingParams(), chat_template=template)
    expected = f"[system]{SYSTEM['content']}[user]{'<image>' * 273}\n{TASK}"
    assert llm1.get_tokenizer().decode(output.prompt_token_ids) == expected


def test_the_responses_and_anthropic_apis_get_the_same_prompt(server):
    expected = server.chat(PAGE, TASK).choices[0].message.content
    image = {"type": "input_image", "image_url": data_url(PAGE), "detail": "auto"}
    message = user(image, {"type": "input_text", "text": TASK})
    response = server.client.responses.create(
        model=server.model, instructions="Be nice.", input=[message], max_output_tokens=16
    )
    assert response.output_text == expected
    source = {"type": "base64", "media_type": "image/png", "data": data_url(PAGE).split(",")[1]}
    message = user({"type": "image", "source": source}, TASK)
    body = {"model": server.model, "max_tokens": 16, "system": "Be nice.", "messages": [message]}
    assert (
        server.client.post("/messages", body=body, cast_to=object)["content"][0]["text"] == expected
    )


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([user(f"<image>\n{TASK}")], r"1 <image> placeholder\(s\) but 0 image\(s\). Attach"),
        ([user(PAGE, "<image><image>")], r"2 <image> placeholder\(s\) but 1 image"),
        ([user(PAGE) | {"role": "system"}, user(TASK)], "Send the image in the user message"),
        ([user(PAGE), REPLY, user(PDF), REPLY, user(TASK)], "not 'file'"),
        ([user(PAGE, {"type": "text", "content": TASK})], "text part needs a string"),
        ([user({"type": "image_url", "uuid": "unknown"})], "Send the image again"),
        ([SYSTEM], "no user message"),
        ([user("")], "neither an image nor any text"),
        ([user(PDF)], "not 'file'.*`vllm-ocr serve`"),
        ([user({"type": "video_url", "video_url": {"url": "data:,"}})], "not 'video_url'"),
        ([user({"type": "image_url", "image_url": {"url": ""}})], "needs a URL"),
        ([user({"type": "image_url", "image_url": None, "uuid": "new"})], "Send the image again"),
    ],
)
def test_refused_chats(refused, messages, message):
    refused(message, messages=messages)


def test_the_responses_route_says_where_to_send_a_file(server):
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "JVBERi0="}
    with pytest.raises(openai.BadRequestError, match=r"not 'input_file'.*`vllm-ocr serve`"):
        server.client.responses.create(model=server.model, input=[user(file)])


def test_a_placeholder_can_be_tokenized(server):
    answer = server.client.post(
        f"{server.url}/tokenize", body={"prompt": "<image>"}, cast_to=object
    )
    assert answer["count"] == 2


def test_a_placeholder_in_a_completion_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="but 0 image"):
        server.client.completions.create(model=server.model, prompt=f"<image>\n{TASK}")


@pytest.mark.parametrize(
    "prompt",
    [
        "<image>",
        {"prompt": "<image>", "multi_modal_data": {"image": []}},
        {"prompt": TASK, "multi_modal_data": {"image": PAGE}},
        {"prompt": "<image><image>", "multi_modal_data": {"image": PAGE}},
    ],
)
def test_placeholders_must_match_images_offline(llm1, prompt):
    with pytest.raises(ValueError, match="Attach one image for each <image>"):
        generate(llm1, prompt)
