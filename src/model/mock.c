/* What the mock provider is told. Trusts no input. */
#include "model/mock.h"

#include "model/spec.h"

enum { MAX_RULES = 10000, MAX_PATTERN = 64 << 10 };

const char *const mock_network_names[] = { "none",  "public", "non-local", "all",
                                           "rules", "proxy",  NULL };

const struct field mock_output_fields[] = {
    { "stdout", "What it writes there.", FIELD_BYTES, .max = 16 * MIB },
    { "stderr", "What it writes there.", FIELD_BYTES, .max = 16 * MIB },
    { "exit_code", "Default: 0.", FIELD_INTEGER, .max = 255 },
    { 0 },
};

static const struct field rule_fields[] = {
    { "delay_ms", "How long it takes.", FIELD_DURATION, .max = MAX_DURATION_MS },
    { "skip", "Let this many matches pass first.", FIELD_INTEGER, .max = INT32_MAX },
    { "times", "Apply only this often. Default: always.", FIELD_INTEGER, .min = 1,
      .max = INT32_MAX },
    { 0 },
};

static const struct field answer_fields[] = {
    { "match", "A glob for the script, or for argv with spaces between. Default: any.", FIELD_TEXT,
      .max = MAX_PATTERN },
    { .fields = mock_output_fields },
    { "running", "It runs until a signal or a simulated exit ends it.", .type = FIELD_FLAG },
    { .fields = rule_fields },
    { 0 },
};

static const struct field fault_fields[] = {
    { "match", "A glob for the operation, such as file.*. Default: any.", FIELD_TEXT, .max = 64 },
    { "error", "The type of error that it fails with, such as no_space. Default: none.", FIELD_TEXT,
      .min = 1, .max = 31 },
    { "message", "That error's message.", FIELD_TEXT, .min = 1, .max = 500 },
    { .fields = rule_fields },
    { 0 },
};

const struct field mock_script_fields[] = {
    { "commands", "The first that matches a command answers it.", FIELD_OBJECT, SHAPE_LIST,
      .max_items = MAX_RULES, .fields = answer_fields },
    { "faults", "The first that matches a call delays it or fails it.", FIELD_OBJECT, SHAPE_LIST,
      .max_items = MAX_RULES, .fields = fault_fields },
    { 0 },
};

const struct field mock_fields[] = {
    { .fields = mock_script_fields },
    { "files", "The contents of its first files, by path.", FIELD_BYTES, SHAPE_MAP, .max = 16 * MIB,
      .max_items = MAX_RULES },
    { "networks", "The network modes that it takes, and whether rules and a proxy. Default: all.",
      FIELD_TEXT, SHAPE_LIST, .max_items = 16, .choices = mock_network_names },
    { 0 },
};
