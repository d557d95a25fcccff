"""Apart from its test, since the process that compiles must not import vLLM."""

from tests.support.compiling import compile_kernel
from vllm_deepseek_ocr.inference.drafts import drafter_kernels


def compiled(capabilities):
    types = dict.fromkeys(["codes", "lengths", "gates", "last_letters", "drafts"], "*i64")
    types |= dict.fromkeys(["cursors", "found", "lags"], "*fp32") | dict.fromkeys(
        ["places", "values"], "*i16"
    )
    sizes = {"ROW": 8192, "TABLE": 129_293}
    return [
        compile_kernel(
            f"{drafter_kernels.__name__}.{name}",
            {
                argument: types.get(argument, "*i32")
                for argument in vars(drafter_kernels)[name].arg_names
            },
            sizes | more,
            capability,
        )
        for capability in capabilities
        for name, more in (
            ("find_places", {}),
            ("choose_drafts", {"WIDTH": 8, "LANES": 8, "BOX_END": 128_819}),
        )
    ]
