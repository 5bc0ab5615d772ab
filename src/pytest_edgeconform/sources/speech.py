"""Sample speech: the clip that ships with the package, or a user's WAV file."""

import wave
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.errors import UsageError

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: One synthesised sentence of English, 3.6 seconds long.
SPEECH = Path(__file__).parent / "data" / "speech.wav"


def waveform(path: Path, rate: int) -> Array:
    """The sound in a 16-bit WAV file: one channel of float32 within ±1, ``rate`` to the second."""
    try:
        with wave.open(str(path)) as clip:
            form, content = clip.getparams(), clip.readframes(clip.getnframes())
    except (OSError, EOFError, wave.Error) as error:
        raise UsageError(f"cannot read the sound {path}: {error or 'it is cut short'}") from error
    if form.sampwidth != 2 or not content:
        raise UsageError(f"{path} holds no 16-bit sound; save it as 16-bit PCM")
    sound = np.frombuffer(content, "<i2").reshape(-1, form.nchannels).mean(axis=1) / 2**15
    if form.framerate != rate:
        count = round(len(sound) * rate / form.framerate)
        sound = np.fft.irfft(np.fft.rfft(sound), count) * count / len(sound)
    return np.asarray(sound, np.float32)
