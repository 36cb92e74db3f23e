/* Where a piece of output came from. The numbers are stored in logs. */
#pragma once

enum source {
    SOURCE_STDOUT = 0,
    SOURCE_STDERR = 1,
    SOURCE_TERMINAL = 2,
    SOURCE_SYSTEM = 3,
    SOURCE_NETWORK = 4,
    SOURCE_COUNT,
};

/* NULL-terminated, with "all" after the sources. */
extern const char *const source_names[SOURCE_COUNT + 2];
