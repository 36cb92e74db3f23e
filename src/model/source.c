/* Where a piece of output came from. */
#include "model/source.h"

#include <stddef.h>

const char *const source_names[] = {
    "stdout", "stderr", "output", "system", "network", "all", NULL
};
