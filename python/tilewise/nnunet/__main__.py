"""Takes the flags of `nnUNetv2_predict_from_modelfolder`."""

import argparse
import importlib.util
import sys
import warnings

from tilewise._engine import InputError

PACKAGES = {
    "torch": "torch",
    "scipy": "scipy",
    "dynamic_network_architectures": "dynamic-network-architectures",
}
# They tune nnU-Net's own processes and memory.
IDLE_FLAGS = ("npp", "nps", "not_on_device")


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        "python -m tilewise.nnunet", description="Applies a trained nnU-Net v2 model to a folder."
    )
    add = flags.add_argument
    add("-i", required=True, help="the folder of scans, named as in case_0000.nii.gz")
    add("-o", required=True, help="the folder for the masks")
    add("-m", required=True, help="the model's folder, which has plans.json and fold_0 and so on")
    add("-f", nargs="+", default=list("01234"), help="the folds, or all. Default: 0 1 2 3 4")
    add("-step_size", type=float, default=0.5, help="between windows, as a share of one")
    add("-chk", default="checkpoint_final.pth", help="the checkpoint in each fold")
    add("-prev_stage_predictions", help="for a cascade, the folder of the first stage's masks")
    add("-device", default="cpu", help="cpu or cuda")
    add("--disable_tta", action="store_true", help="do not average over mirror images")
    add("--save_probabilities", action="store_true", help="also write .npz and .pkl files")
    add("--continue_prediction", "--c", action="store_true", help="skip scans that have a mask")
    add("--disable_progress_bar", action="store_true")
    add("--verbose", action="store_true", help="print each scan's sizes")
    add("-npp", type=int, help="no effect")
    add("-nps", type=int, help="no effect")
    add("--not_on_device", action="store_true", help="no effect")
    own = flags.add_argument_group("Tilewise's own").add_argument
    own("--preview", help="a folder for a picture of each mask")
    own("--overwrite", action="store_true", help="replace files that Tilewise did not write")
    own("--threads", type=int)
    own("--memory-limit", help="for the network and the blending, as in 4GiB")
    own("--precision", choices=["fp32", "tf32", "bf16", "fp16"])
    return flags


def main() -> int:
    flags = parser().parse_args()
    warnings.formatwarning = lambda message, *_: f"notice: {message}\n"
    try:
        if missing := [name for key, name in PACKAGES.items() if not importlib.util.find_spec(key)]:
            raise InputError(f"this needs more packages: pip install {' '.join(missing)}")
        if flags.device not in ("cpu", "cuda"):
            raise InputError(f"-device is {flags.device}. Use cpu or cuda.")
        if not 0 < flags.step_size <= 1:
            raise InputError(f"-step_size is {flags.step_size}. Use a share above 0, up to 1.")
        for name in IDLE_FLAGS:
            if getattr(flags, name):
                print(f"notice: {name} has no effect", file=sys.stderr)
        from tilewise.nnunet.predicting import predict_folder

        predict_folder(flags)
    except (InputError, OSError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
