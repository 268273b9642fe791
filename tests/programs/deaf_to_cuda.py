"""As a sitecustomize: HIP never sees CUDA_VISIBLE_DEVICES, as if AMD had dropped it. Python still does."""

import os
import sys


def hide(event, arguments):
    if event == "ctypes.dlopen" and "amdhip" in str(arguments[0]):
        os.unsetenv("CUDA_VISIBLE_DEVICES")


sys.addaudithook(hide)
