"""The prompts that DeepSeek's OCR models were trained on."""

from dataclasses import dataclass

from vllm_deepseek_ocr.core.imaging.modes import UNLIMITED, UNLIMITED2, FamilyGeometry

IMAGE_TOKEN = "<image>"
TASKS = {
    "markdown": "<|grounding|>Convert the document to markdown.",
    "text": "Free OCR.",
    "lines": "<|grounding|>OCR this image.",
    "figure": "Parse the figure.",
    "describe": "Describe this image in detail.",
}


@dataclass(frozen=True)
class Wording:
    """The form of prompt that a model family was trained on."""

    image: str  # The placeholder for each image, which comes before the task.
    task: str  # The default task for one image.
    task_for_several: str


WORDING = Wording(f"{IMAGE_TOKEN}\n", TASKS["markdown"], TASKS["markdown"])
UNLIMITED_WORDING = Wording(IMAGE_TOKEN, "document parsing.", "Multi page parsing.")
UNLIMITED2_WORDING = Wording(f"<PAGE>{IMAGE_TOKEN}", "Multi page parsing.", "Multi page parsing.")


def wording_of(family: FamilyGeometry) -> Wording:
    return {UNLIMITED: UNLIMITED_WORDING, UNLIMITED2: UNLIMITED2_WORDING}.get(family, WORDING)


def task_text(task: str | None = None, find: str | None = None, prompt: str | None = None) -> str:
    """Return the instruction for a named task, for locating `find`, or the caller's own prompt."""
    if sum(choice is not None for choice in (task, find, prompt)) > 1:
        raise ValueError("Give only one of task, find and prompt.")
    if prompt is not None:
        return prompt
    if find is not None:
        if not find.strip() or any(tag in find for tag in (IMAGE_TOKEN, "<|ref|>", "<|/ref|>")):
            raise ValueError(f"find needs some text, without the model's own tags, not {find!r}.")
        return f"Locate <|ref|>{find}<|/ref|> in the image."
    if task is not None and task not in TASKS:
        raise ValueError(f"No task {task!r}. Use one of {', '.join(TASKS)}, or give a prompt.")
    return TASKS[task or "markdown"]


def build_prompt(text: str, images: int, wording: Wording = WORDING) -> str:
    """Return a prompt in the authors' form, without the start token: the images, then the task.

    Image placeholders in the text are moved to the front. An empty text means the default task.
    """
    pieces = text.replace(wording.image, IMAGE_TOKEN).split(IMAGE_TOKEN)
    if len(pieces) - 1 > images:
        raise placeholder_error(len(pieces) - 1, images)
    task = " ".join(filter(None, map(str.strip, pieces)))
    if not task and not images:
        raise ValueError("The request has neither an image nor any text. Attach a page.")
    return wording.image * images + (
        task or (wording.task_for_several if images > 1 else wording.task)
    )


def placeholder_error(placeholders: int, images: int) -> ValueError:
    return ValueError(
        f"The prompt has {placeholders} {IMAGE_TOKEN} placeholder(s) but {images} image(s). "
        f"Attach one image for each {IMAGE_TOKEN}, as in '{IMAGE_TOKEN}\\n{TASKS['text']}'."
    )
