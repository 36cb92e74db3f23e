/* Running code in contexts that keep their state.
 *
 * A context's interpreter is a command in the background, so its keeper holds it, limits it and
 * says why it ended. Its only way in is that command's stdin. */
#pragma once

#include "manager/manager.h"

/* What a context's command has as "context" starts with this. No shell's name can. */
#define CODE_COMMAND_PREFIX "code:"

/* The full name of a language, or NULL if it is none of ours. */
const char *code_language_name(const char *name);
MUST_CHECK int code_check_language(const char *key, const json_t *value, struct cloche_error *err);

/* Each of these takes the arguments of its operation. */

/* Gives output as data, and results as items; or with collect, in the Execution at its end.
 * Without code, it makes a new context and only sees that its interpreter works. */
MUST_CHECK int code_run(const struct call *call, struct record *record, const json_t *args,
                        bool collect, struct stream **out, struct cloche_error *err);

#define CODE_TASK(name)                                                                     \
    MUST_CHECK int name(const struct call *call, struct record *record, const json_t *args, \
                        json_t **out, struct cloche_error *err)
CODE_TASK(code_create);
CODE_TASK(code_list);
CODE_TASK(code_restart);
CODE_TASK(code_interrupt);
CODE_TASK(code_remove);

/* Has each interpreter leave once its run is over, since a drain would wait for them for ever. */
void code_dismiss(const struct call *call, struct record *record);
