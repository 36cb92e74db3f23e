/* Looking over the records that may still hold something. */
#include "base/random.h"
#include "manager/member.h"

enum { BRIEF_SWEEP_PAGE = 8, SWEEP_PAGE = 32, FULL_SWEEP_PAGE = 256, SWEEP_INTERVAL_MS = 1000 };

/* Reconciles up to limit held records below *before, and moves that on; to 0 after the last. */
static int sweep_page(struct manager *manager, int64_t *before, size_t limit, bool probing,
                      json_t *failures, struct cloche_error *err)
{
    AUTO(record_list_clear) struct record_list held = { 0 };
    struct query query = {
        .only_held = true, .before = *before, .limit = limit, .node = manager_node(manager)
    };
    int r = WITH_STORE(manager, err, list, &query, &held);
    if (r < 0)
        return r;
    *before = held.count == limit ? held.items[limit - 1].sequence : 0;
    for (size_t i = 0; i < held.count; i++) {
        struct cloche_error error;
        struct record *record = &held.items[i];
        r = probing ? record_probe(&(struct call){ manager, NULL, -1 }, record, &error)
                    : record_reconcile(manager, record, NULL, &error);
        if (r < 0 && failures && leak_add(failures, "sandbox", record->id, error.message, err) < 0)
            return negative(err->code);
    }
    return 0;
}

void manager_sweep(struct manager *manager)
{
    int64_t now = clock_now_ms();
    if (manager->swept_ms && now - manager->swept_ms < SWEEP_INTERVAL_MS)
        return;
    manager->swept_ms = now;
    /* The newest, and if there are more, some from anywhere among the rest. */
    struct cloche_error ignored;
    int64_t before = 0;
    size_t page = manager->site.brief ? BRIEF_SWEEP_PAGE : SWEEP_PAGE;
    if (sweep_page(manager, &before, page, false, NULL, &ignored) < 0 || before == 0)
        return;
    before -= random_below(2) ? 0 : random_below((uint32_t)LESSER(before, UINT32_MAX));
    BEST_EFFORT(sweep_page(manager, &before, page, false, NULL, &ignored));
}

int records_sweep_all(struct manager *manager, json_t *failures, struct cloche_error *err)
{
    int64_t before = 0;
    int r = 0;
    while ((r = sweep_page(manager, &before, FULL_SWEEP_PAGE, true, failures, err)) == 0 && before)
        continue;
    return r;
}

int manager_list(struct manager *manager, const struct query *query, struct record_list *out,
                 struct cloche_error *err)
{
    /* A filter on the state needs every state to be true. */
    int r = query->before ? 0 : records_sweep_all(manager, NULL, err);
    return r < 0 ? r : WITH_STORE(manager, err, list, query, out);
}
