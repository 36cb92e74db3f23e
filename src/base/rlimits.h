/* The 16 resource limits, by the names that Docker's --ulimit gives them. */
#pragma once

#include <stdint.h>

enum { RLIMIT_NAME_COUNT = 16 };

/* NULL-terminated, and parallel to rlimit_resources. */
extern const char *const rlimit_names[RLIMIT_NAME_COUNT + 1];
extern const uint8_t rlimit_resources[RLIMIT_NAME_COUNT];

/* Lets this process open as many files as it may. */
void rlimit_raise_open_files(void);
