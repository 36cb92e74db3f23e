/* Making a home a node. HOME_NODE then has {name, home, fleet}, so that it is never taken for
 * another node, for one of another fleet, or for a home on its own. */
#include <ctype.h>
#include <sys/utsname.h>

#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define DRAFT HOME_NODE ".draft"
#define MOVED_STORE HOME_STORE ".moved"

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool has(const struct manager *manager, const char *name)
{
    return faccessat(manager->home_fd, name, F_OK, 0) == 0;
}

int fleet_check_absent(const struct manager *manager, struct cloche_error *err)
{
    return has(manager, HOME_NODE)
               ? error_say(err, -EINVAL,
                           "%s is a node of a fleet; set CLOCHE_STORE to that fleet's URL, or "
                           "CLOCHE_HOME to another folder",
                           manager->site.home)
               : 0;
}

/* Only a node that has been silent for longer can be removed, or one that has no server. */
void fleet_confirm_member(struct fleet *fleet, int64_t asked_ms)
{
    enum { UNSERVED_MS = 1000 };
    int64_t lost_after_ms = fleet->presence.lost_after_ms;
    fleet->member_until_ms = asked_ms + (lost_after_ms ? lost_after_ms / 2 : UNSERVED_MS);
}

static int say_removed(const struct fleet *fleet, int code, struct cloche_error *err)
{
    return error_say(err, code,
                     "the node '%s' has been removed from its fleet; reboot, so that none of its "
                     "sandboxes runs on, and start with a new CLOCHE_HOME",
                     fleet->node.text);
}

int fleet_check_member(struct manager *manager, struct cloche_error *err)
{
    struct fleet *fleet = manager->fleet;
    int64_t now = clock_now_ms();
    if (now < fleet->member_until_ms)
        return 0;
    auto_json json_t *args = json_pack("{s:s}", "node", fleet->node.text);
    auto_json json_t *said = NULL;
    int r = manager->store->methods->ask_fleet(manager->store, NODE_JOIN, args, &said, err);
    if (r < 0 || !text_equal(get_text(said, "home"), fleet->home))
        return r < 0 ? r : say_removed(fleet, -ENODEV, err);
    fleet_confirm_member(fleet, now);
    return 0;
}

static int read_registry(struct fleet *fleet, struct cloche_error *err)
{
    const char *given = variable("CLOCHE_FLEET_REGISTRY");
    const char *slash = given ? strrchr(given, '/') : NULL;
    struct reference reference;
    if (given && (!slash || strpbrk(slash, ":@") || reference_parse(given, &reference, err) < 0))
        return error_say(err, -EINVAL,
                         "CLOCHE_FLEET_REGISTRY: give a repository with no tag, such as "
                         "registry.example.com/cloche");
    snprintf(fleet->registry, sizeof(fleet->registry), "%s", given ? given : "");
    return 0;
}

/* Machines that were made from one image often have one host name. */
static int choose_name(struct fleet *fleet, struct cloche_error *err)
{
    const char *given = variable("CLOCHE_NODE");
    struct utsname machine = { 0 };
    int r = random_hex(fleet->home, sizeof(fleet->home));
    if (r < 0 || (r = or_errno(uname(&machine))) < 0)
        return error_set(err, r, "name this node");
    if (given && (!isalnum((uint8_t)*given) || given[strspn(given, NAME_LETTERS)] ||
                  strlen(given) > MAX_NODE_BYTES))
        return error_say(err, -EINVAL,
                         "CLOCHE_NODE: give up to %d letters, digits and any of . _ -",
                         MAX_NODE_BYTES);
    fleet->node = node_named(given);
    if (!given)
        snprintf(fleet->node.text, sizeof(fleet->node.text), "%.*s-%.4s",
                 (int)LESSER(strspn(machine.nodename, NAME_LETTERS), 50), machine.nodename,
                 fleet->home);
    return 0;
}

static int write_facts(const struct manager *manager, const json_t *said, struct cloche_error *err)
{
    const struct fleet *fleet = manager->fleet;
    auto_json json_t *facts = json_pack("{s:s,s:s,s:O*}", "name", fleet->node.text, "home",
                                        fleet->home, "fleet", get_member(said, "fleet"));
    int r = facts_write(manager->home_fd, DRAFT, facts);
    if (r == 0)
        r = path_sync(manager->home_fd, DRAFT);
    if (r == 0)
        r = or_errno(renameat(manager->home_fd, DRAFT, manager->home_fd, HOME_NODE));
    if (r == 0)
        r = path_sync(manager->home_fd, ".");
    return r < 0 ? error_set(err, r, "write " HOME_NODE " in CLOCHE_HOME") : 0;
}

static int read_facts(const struct manager *manager, json_t **out, struct cloche_error *err)
{
    struct fleet *fleet = manager->fleet;
    const char *given = variable("CLOCHE_NODE");
    *out = facts_read(manager->home_fd, ".", HOME_NODE, NULL);
    if (!*out && errno == ENOENT)
        return choose_name(fleet, err) < 0 ? negative(err->code) : write_facts(manager, NULL, err);
    if (!get_text(*out, "name") || !get_text(*out, "home"))
        return error_say(err, -EIO, HOME_NODE " in CLOCHE_HOME is damaged; restore it");
    fleet->node = node_named(get_text(*out, "name"));
    snprintf(fleet->home, sizeof(fleet->home), "%s", get_text(*out, "home"));
    return given && !text_equal(given, fleet->node.text)
               ? error_say(err, -EINVAL, "CLOCHE_NODE is '%s', but this home is the node '%s'",
                           given, fleet->node.text)
               : 0;
}

/* The facts are written before the store is told, and get the fleet's id after. Returns 1 if the
 * home was no node before. */
static int join(struct manager *manager, struct cloche_error *err)
{
    const struct fleet *fleet = manager->fleet;
    auto_json json_t *facts = NULL;
    auto_json json_t *said = NULL;
    auto_close int lock_fd = dir_lock(manager->home_fd, ".", LOCK_EX);
    if (lock_fd < 0 || read_facts(manager, &facts, err) < 0)
        return lock_fd < 0 ? error_set(err, lock_fd, "lock CLOCHE_HOME") : negative(err->code);
    bool fresh = !get_text(facts, "fleet");
    if (fleet_ask(manager, NODE_JOIN,
                  json_pack("{s:s,s:s,s:b}", "node", fleet->node.text, "home", fleet->home, "fresh",
                            fresh),
                  &said, err) < 0)
        return negative(err->code);
    if (!fresh && !text_equal(get_text(facts, "fleet"), get_text(said, "fleet")))
        return error_say(err, -EINVAL,
                         "this home is a node of another fleet than the one at CLOCHE_STORE; check "
                         "the URL, or set CLOCHE_HOME to a new folder");
    if (text_equal(get_text(said, "home"), fleet->home))
        return !fresh ? 0 : write_facts(manager, said, err) < 0 ? negative(err->code) : 1;
    if (!fresh)
        return say_removed(fleet, -EINVAL, err);
    unlinkat(manager->home_fd, HOME_NODE, 0);
    return error_say(err, -EEXIST,
                     "the fleet has another node called '%s'; choose another CLOCHE_NODE, or if "
                     "that is gone for good, 'cloche node rm' it",
                     fleet->node.text);
}

static int connect_and_join(struct manager *manager, const char *url, struct cloche_error *err)
{
    if (!(manager->fleet = calloc(1, sizeof(*manager->fleet))))
        return error_oom(err);
    pthread_mutex_init(&manager->fleet->beat_mutex, NULL);
    pthread_mutex_init(&manager->fleet->queue_mutex, NULL);
    TAILQ_INIT(&manager->fleet->queue);
    if (read_registry(manager->fleet, err) < 0 ||
        store_open_postgres(url, &manager->store, err) < 0)
        return negative(err->code);
    manager->fleet->member_until_ms = NO_DEADLINE;
    int r = join(manager, err);
    fleet_confirm_member(manager->fleet, clock_now_ms());
    return r;
}

/* Tokens that this home has signed are given up for the fleet's. */
static int adapt_note(const struct store_move *plan, const char *kind, json_t *value)
{
    size_t i = 0;
    json_t *build = NULL;
    int r = text_equal(kind, KIND_COMPUTER) ? set_text(value, "node", plan->node) : 0;
    json_array_foreach(text_equal(kind, KIND_TEMPLATE) ? get_member(value, "builds") : NULL, i,
                       build)
        r |= set_text(member_or_new(build, "own", json_object), "node", plan->node);
    return r < 0 ? r : text_has_word("secret " KIND_REQUEST, " ", kind);
}

/* A home that was no node before is none again. */
static void undo_joining(struct manager *manager)
{
    struct cloche_error ignored;
    if (fleet_ask(manager, NODE_REMOVE, json_pack("{s:s}", "node", manager_node(manager)), NULL,
                  &ignored) == 0)
        unlinkat(manager->home_fd, HOME_NODE, 0);
}

static int move_home(struct manager *manager, const char *url, bool only_if_empty, json_t **out,
                     struct cloche_error *err)
{
    char path[PATH_MAX];
    if (!has(manager, HOME_STORE) ||
        text_format(path, sizeof(path), "%s/" HOME_STORE, manager->site.home) < 0)
        return error_say(err, -ENOENT, "%s has no store of its own to move", manager->site.home);
    int r = only_if_empty ? store_is_empty(path, err) : 1;
    if (r == 0)
        return error_say(err, -EINVAL,
                         "CLOCHE_STORE is set, but %s has records of its own; 'cloche store move' "
                         "takes them there",
                         manager->site.home);
    int fresh = r < 0 ? r : connect_and_join(manager, url, err);
    if (fresh < 0)
        return fresh;
    struct store_move plan = { manager_node(manager), adapt_note };
    r = store_move(path, manager->store, &plan, err);
    if (r < 0 && fresh && r != -ENOTCONN)
        undo_joining(manager);
    auto_json json_t *warnings = json_array();
    if (r < 0 || volumes_publish(manager, warnings, err) < 0 ||
        catalog_tend(manager, ADOPT_IMAGES, err) < 0)
        return negative(err->code);
    if (renameat(manager->home_fd, HOME_STORE, manager->home_fd, MOVED_STORE) < 0 ||
        fsync(manager->home_fd) < 0)
        return error_errno(err, "set %s aside", path);
    *out = json_pack("{s:s,s:I,s:I,s:O}", "node", plan.node, "records", (json_int_t)plan.records,
                     "notes", (json_int_t)plan.notes, "warnings", warnings);
    return *out ? 0 : error_oom(err);
}

/* A home that has only been tried out, as by 'cloche doctor', has nothing to lose. */
int fleet_open(struct manager *manager, struct cloche_error *err)
{
    const char *url = variable("CLOCHE_STORE");
    auto_json json_t *moved = NULL;
    int r = !url                       ? 0
            : has(manager, HOME_STORE) ? move_home(manager, url, true, &moved, err)
                                       : connect_and_join(manager, url, err);
    return LESSER(r, 0);
}

int manager_move_store(json_t **out, struct cloche_error *err)
{
    AUTO(manager_close_at) struct manager *manager = NULL;
    const char *url = variable("CLOCHE_STORE");
    if (!url)
        return error_say(err, -EINVAL, "set CLOCHE_STORE to the URL of the PostgreSQL to move to");
    int r = manager_open_bare(&manager, err);
    return r < 0 ? r : move_home(manager, url, false, out, err);
}
