"""Checks that a run goes on from a checkpoint as if it had not stopped."""

import shutil

import numpy as np
from driver import objectives, stored_state, train

EVERY_STEP = "callback { checkpoint { checkpoint_dir: 'saved' checkpoint_steps: 1 } }"


def assert_resumes(text, step, *flags):
    """Runs it whole, and again from one of its checkpoints. Returns the whole run's objectives."""
    text = text.replace("model {", f"model {{ {EVERY_STEP}", 1)
    whole = objectives(train(text, "--keep-checkpoints=999", *flags))
    final = stored_state("saved")
    for later in range(step + 1, len(whole) + 1):
        shutil.rmtree(f"saved/step-{later:08}")
    assert objectives(train(text, *flags)) == whole[step:]
    np.testing.assert_equal(stored_state("saved"), final)
    return whole
