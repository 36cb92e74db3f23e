/* Between a file operation's JSON and the request that carries it out. */
#pragma once

#include "model/json.h"
#include "wire/files.h"

/* name is the operation's, after "file.". */
MUST_CHECK int file_verb_find(const char *name, enum file_verb *out, struct cloche_error *err);
bool file_verb_only_reads(enum file_verb verb);
bool file_verb_takes_input(enum file_verb verb);
/* out points into args and pool. Check pool. */
void file_request_from_json(enum file_verb verb, const json_t *args, struct pool *pool,
                            struct file_request *out);
/* The result of any but FILE_STAT, which is its entry. */
json_t *file_result_to_json(enum file_verb verb, const json_t *args,
                            const struct file_totals *totals);
