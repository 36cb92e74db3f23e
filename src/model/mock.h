/* What the mock provider is told: a spec's "mock". */
#pragma once

#include "model/schema.h"

extern const struct field mock_fields[];
/* The part of it that can be changed later. */
extern const struct field mock_script_fields[];
/* What a command writes and exits with. */
extern const struct field mock_output_fields[];
/* NULL-terminated, in the order of their features from FEATURE_NETWORK_NONE on. */
extern const char *const mock_network_names[];
