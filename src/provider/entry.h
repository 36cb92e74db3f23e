/* A file's entry as JSON. */
#pragma once

#include "model/json.h"
#include "wire/files.h"

/* NULL-terminated, in the order of enum file_type. */
extern const char *const file_type_names[];

json_t *entry_to_json(const struct file_entry *entry);
/* Reads what a tree needs: path, type, mode, modified_at and target. */
MUST_CHECK int entry_from_json(const json_t *json, struct pool *pool, struct file_entry *out);
