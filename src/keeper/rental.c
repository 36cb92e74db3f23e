/* A sandbox that is rented from an OpenSandbox server. Only cloche-opensandbox talks to that. */
#include "base/process.h"
#include "base/text.h"
#include "keeper/keeper.h"
#include "model/home.h"

struct rental {
    char program[PATH_MAX];
    char folder[PATH_MAX];
};

static int locate(const struct keeper *keeper, struct rental *out)
{
    auto_pool struct pool pool = { 0 };
    const char *home = pool_text(&pool, get_member(keeper->launch, "home"));
    int r = home ? sibling_find("cloche-opensandbox", out->program) : -ENOMEM;
    return r < 0 ? r
                 : text_format(out->folder, PATH_MAX, "%s/" HOME_SANDBOXES "/%s", home, keeper->id);
}

json_t *rental_describe(const struct keeper *keeper)
{
    struct rental rental;
    return locate(keeper, &rental) < 0
               ? NULL
               : json_pack("{s:o,s:o}", "program", text_to_json(rental.program), "folder",
                           text_to_json(rental.folder));
}

int rental_order(const struct keeper *keeper, const char *verb, struct cloche_error *err)
{
    struct rental rental;
    int r = locate(keeper, &rental);
    if (r < 0)
        return error_set(err, r, "find cloche-opensandbox");
    r = process_run((const char *const[]){ rental.program, rental.folder, verb, NULL }, err);
    if (r == 0)
        return 0;
    const char *rest = text_after(err->message, rental.program);
    return error_typed(err, -EHOSTUNREACH, "transport_failed", "cloche-opensandbox%s%s",
                       rest ? "" : ": ", rest ? rest : err->message);
}

int rental_end(const struct keeper *keeper, struct cloche_error *err)
{
    char name[64];
    if (text_format(name, sizeof(name), "%s/" SANDBOX_RENTAL, keeper->id) < 0 ||
        faccessat(keeper->sandboxes_fd, name, F_OK, 0) < 0 ||
        rental_order(keeper, "remove", err) == 0)
        return 0;
    return error_advise(err,
                        "it may still be on that server: try again, or give it up by deleting "
                        "CLOCHE_HOME/" HOME_SANDBOXES "/%s",
                        name);
}
