/* The code interpreter, on port 49999. */
#include "server/e2b/internal.h"

const struct dialect_route code_routes[] = {
    { 0 },
};
