"""What every server streams. The message is a number of tokens, and optionally the seconds between them."""

import asyncio
import time

VERSION = "token"  # the reload benchmark rewrites this


async def tokens(text):
    count, _, pause = text.partition(" ")
    for number in range(int(count)):
        if pause:
            await asyncio.sleep(float(pause))
            yield f"{VERSION} {number} at {time.time():.6f} "
        else:
            yield f"{VERSION} {number} "
