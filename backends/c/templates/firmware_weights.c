#include "model.h"

/* Define this as a string, such as ".external_flash", to put the weights in that section of the linker's. */
#if defined(MODEL_WEIGHTS_SECTION)
__attribute__((section(MODEL_WEIGHTS_SECTION)))
#endif
const model_constants model_weights = {{
