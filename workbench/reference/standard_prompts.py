"""Prompts for when the user gives none. Each reaches parts of a model and its tokenizer that the others do not."""

import base64
import io
from typing import Any

from PIL import Image, ImageDraw

REPLY_TOKENS = 32
_PLACES = ("harbour", "mill", "library", "orchard", "station", "bakery", "school")
_NAMES = ("Ana", "Ben", "Chidi", "Dara", "Emil")
_THINGS = ("lamps", "ropes", "maps", "chairs", "kettles", "blankets", "ladders", "clocks", "baskets", "keys", "drums")
# About 850 tokens, which fits GPT-2's window.
_LOG = " ".join(
    f"On day {day}, {_NAMES[day % 5]} carried {day * 7 % 23 + 2} {_THINGS[day % 11]} to the {_PLACES[day % 7]}."
    for day in range(1, 53)
)

SHORT_PROMPTS: dict[str, dict[str, Any]] = {
    "chat": {
        "prompt": "My friend in Zürich says it's been 38 °C there since May 2024! Tell me a story about that summer."
    },
    "code": {
        "prompt": "Explain what this does, and how it could fail:\n\n```python\ndef mean(rows):\n    total = 0\n"
        '    for row in rows:\n        total += row["value"] * 1024\n    return total / len(rows)\n```'
    },
    "Chinese": {"prompt": "请用中文介绍一下长城，然后用英文再说一遍。🙂"},
    "several turns": {
        "messages": [
            {"role": "system", "content": "You are a patient travel guide."},
            {"role": "user", "content": "I have two days in Lisbon."},
            {"role": "assistant", "content": "Then spend the first in Alfama, and the second by the river in Belém."},
            {"role": "user", "content": "And what should I eat there, if I don't like fish?"},
        ]
    },
}
STANDARD_PROMPTS = SHORT_PROMPTS | {
    # Only a reply that ends within the limit shows how it is stopped.
    "short answer": {"prompt": "What is the capital of France?"},
    "long": {"prompt": f"{_LOG}\n\nWho carried what on the first days, and why might that be?"},
}
_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}, "required": ["city"]}
WITH_TOOLS: dict[str, Any] = {
    "prompt": "Will it rain in Porto today?",
    "tools": [{"type": "function", "function": {"name": "weather", "description": "A forecast", "parameters": _CITY}}],
}


def with_an_image() -> dict[str, Any]:
    image, file = Image.new("RGB", (320, 240), "skyblue"), io.BytesIO()
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 190, 320, 240), "forestgreen")
    pen.rectangle((60, 110, 170, 200), "white")
    pen.polygon([(45, 110), (115, 50), (185, 110)], "firebrick")
    pen.ellipse((240, 20, 295, 75), "gold")
    image.save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Describe this picture."}]
    return {"messages": [{"role": "user", "content": parts}]}
