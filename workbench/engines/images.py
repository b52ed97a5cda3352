"""The images in a conversation. They come from a file or a data URL, and are never fetched from an address."""

import base64
import io
from pathlib import Path
from typing import Any

from PIL import Image

from workbench.chat.openai import mapping, read_turn
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS
from workbench.text.display import shortened


def image_bytes(url: str) -> bytes:
    if url.startswith(("http:", "https:")):
        raise WorkbenchError("The workbench fetches no image from an address. Download it, and give its file.")
    try:
        if url.startswith("data:"):
            data = base64.b64decode(url.partition(",")[2])
        else:
            with Path(url.removeprefix("file://")).expanduser().open("rb") as file:
                data = file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise WorkbenchError(
            f"Cannot read the image {shortened(url, 80)}: {getattr(error, 'strerror', error)}."
        ) from None
    if len(data) > MAX_IMAGE_BYTES:
        raise WorkbenchError(f"An image is over the limit of {MAX_IMAGE_BYTES // 2**20} MiB. Make it smaller.")
    return data


def open_image(data: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP", "GIF", "BMP"))
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise WorkbenchError(f"An image is over the limit of {MAX_IMAGE_PIXELS:,} pixels. Make it smaller.")
        image.load()
    except (OSError, Image.DecompressionBombError):
        raise WorkbenchError("An image is damaged, or is not PNG, JPEG, WebP, GIF or BMP. Save it again.") from None
    return image


def data_url(path: str) -> str:
    """Only what opens as an image, so that a case cannot send just any file to its server."""
    data = image_bytes(path)
    return f"data:{Image.MIME[open_image(data).format or 'PNG']};base64,{base64.b64encode(data).decode()}"


def with_files_inlined(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A server cannot read this machine's files. An address is passed on as it was written."""

    def inlined(part: dict[str, Any]) -> dict[str, Any]:
        urls = [image.url for image in read_turn({"content": [part]}).images]
        if not urls or urls[0].startswith(("data:", "http:", "https:")):
            return part
        return {"type": "image_url", "image_url": mapping(part.get("image_url")) | {"url": data_url(urls[0])}}

    return [
        turn | {"content": list(map(inlined, turn["content"]))} if isinstance(turn["content"], list) else turn
        for turn in turns
    ]
