/* The mock provider, for users' own tests. It runs nothing. Its part of a ledger has:
 *
 *     commands, faults   as the spec gives them, each with how often it has been "seen"
 *     calls, deleted
 *
 * The ledger's annex has the "root" of its files. */
#pragma once

#include "provider/direct/direct.h"

/* tree.c: carries out a file operation on the ledger's files. */
MUST_CHECK int mock_use_files(struct ledger *ledger, const char *operation, const json_t *args,
                              json_t **out, struct cloche_error *err);
