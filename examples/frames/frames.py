"""One process produces frames and another runs a detector on them, with no copy between the two.

python frames.py detect SOCKET ENGINE.fer [PLUGIN]...
python frames.py produce SOCKET PHOTO COUNT

Start the detector first. The engine takes the uint8 input "image", as those of the demo and of UltraFace do.
"""

import itertools
import os
import socket
import sys

import numpy as np
from PIL import Image

import ferrule
from ferrule import transport

BUFFERS = 3


def produce(path: str, photo_path: str, count: int) -> None:
    """Pans across a photograph, as a stand-in for a decoder that writes into the buffers."""
    photo = np.asarray(Image.open(photo_path).convert("RGB"))
    ring = [ferrule.Tensor.empty((1, *photo.shape), np.uint8, "shm://") for _ in range(BUFFERS)]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        for number in range(count + BUFFERS):
            # The detector answers each frame with a byte. Until then, that frame's buffer is the detector's.
            if number >= BUFFERS and not connection.recv(1):
                raise ConnectionError("the other process has gone")
            if number < count:
                pixels, shift = np.asarray(ring[number % BUFFERS])[0], number % photo.shape[1]
                pixels[:, : photo.shape[1] - shift] = photo[:, shift:]
                pixels[:, photo.shape[1] - shift :] = photo[:, :shift]
                transport.send(connection, ring[number % BUFFERS])
        transport.send(connection, ferrule.Tensor.empty((0,), np.uint8, "shm://"))


def detect(path: str, engine_path: str, plugins: list[str]) -> None:
    context = ferrule.load(engine_path, plugins).context()
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        print("listening", flush=True)
        connection, _ = server.accept()
        os.unlink(path)
    with connection:
        for number in itertools.count():
            frame = transport.receive(connection)
            if frame.shape == (0,):
                break
            boxes = context.run({"image": frame})["boxes"]
            connection.sendall(b".")
            print(f"frame {number}: {boxes.shape[0]} detections, {context.bytes_copied} bytes copied", flush=True)


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["produce", path, photo_path, count]:
                produce(path, photo_path, int(count))
            case ["detect", path, engine_path, *plugins]:
                detect(path, engine_path, plugins)
            case _:
                sys.exit(__doc__)
    except (BrokenPipeError, ConnectionResetError):
        sys.exit("frames: the other process has gone")
    except (ferrule.Error, OSError) as error:
        sys.exit(f"frames: {error}")
