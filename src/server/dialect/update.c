/* An update that depends on what the sandbox's record says, and so must not overtake another. */
#include "server/dialect/dialect.h"

enum { MAX_TRIES = 64 };

int parley_update(struct parley *self,
                  int (*compose)(struct parley *self, json_t *changes, struct cloche_error *err),
                  struct cloche_error *err)
{
    for (int tries = 1;; tries++) {
        json_t *id = get_member(self->sandbox, "id");
        auto_json json_t *changes = json_pack("{s:O,s:O}", "sandbox", id, "if_version",
                                              get_member(self->sandbox, "version"));
        int r = changes ? compose(self, changes, err) : error_oom(err);
        if (r < 0)
            return r;
        json_t *changed = parley_ask(self, "sandbox.update", take_ptr(&changes), err);
        if (!changed && (err->code != -ESTALE || tries == MAX_TRIES))
            return negative(err->code);
        self->sandbox =
            changed ? changed
                    : parley_ask(self, "sandbox.get", json_pack("{s:O}", "sandbox", id), err);
        if (changed || !self->sandbox)
            return changed ? 0 : negative(err->code);
    }
}
