/* The public API with no disk: the mock, and a caller's own provider and store. */
#include "base/error.h"
#include "cloche/cloche.h"
#include "unit.h"

enum { MOST_RECORDS = 16 };

struct shelf {
    struct cloche_record records[MOST_RECORDS];
    int64_t count;
    bool broken;
};

static void forget(struct cloche_record *record)
{
    free((char *)record->id);
    free((char *)record->name);
    free((char *)record->data);
    *record = (struct cloche_record){ 0 };
}

static int put(void *context, struct cloche_record *record, struct cloche_error *err)
{
    struct shelf *shelf = context;
    struct cloche_record *place = &shelf->records[shelf->count];
    if (shelf->broken)
        return error_say(err, -EIO, "the shelf has fallen");
    for (int64_t i = 0; i < shelf->count; i++) {
        if (text_equal(shelf->records[i].id, record->id))
            place = &shelf->records[i];
        else if (text_equal(shelf->records[i].name, record->name))
            return -EEXIST;
    }
    if (place->revision + 1 != record->revision)
        return -ESTALE;
    record->sequence = place->id ? place->sequence : ++shelf->count;
    forget(place);
    *place =
        (struct cloche_record){ strdup(record->id),   record->name ? strdup(record->name) : NULL,
                                strdup(record->data), record->revision,
                                record->sequence,     record->active };
    return 0;
}

static int scan(void *context, const struct cloche_record_filter *filter,
                bool (*visit)(void *, const struct cloche_record *), void *argument,
                struct cloche_error *err)
{
    struct shelf *shelf = context;
    for (int64_t i = filter->below_sequence ? filter->below_sequence - 1 : shelf->count; i-- > 0;) {
        const struct cloche_record *record = &shelf->records[i];
        if (record->id && (!filter->id || text_equal(record->id, filter->id)) &&
            (!filter->name || text_equal(record->name, filter->name)) &&
            record->active >= filter->only_active && !visit(argument, record))
            break;
    }
    return 0;
}

static int erase(void *context, const char *id, struct cloche_error *err)
{
    struct shelf *shelf = context;
    for (int64_t i = 0; i < shelf->count; i++)
        if (text_equal(shelf->records[i].id, id))
            forget(&shelf->records[i]);
    return 0;
}

DEFINE_AUTO(struct cloche_client, cloche_client_free)
DEFINE_AUTO(struct cloche_sandbox, cloche_sandbox_free)
DEFINE_AUTO(struct cloche_result, cloche_result_free)
#define auto_client AUTO(cloche_client_free_at)
#define auto_sandbox AUTO(cloche_sandbox_free_at)
#define IN_MEMORY(...) &CLOCHE_CLIENT_OPTIONS(.flags = CLOCHE_CLIENT_IN_MEMORY, __VA_ARGS__)

static struct cloche_client *open_client(const struct cloche_client_options *options)
{
    struct cloche_client *client = NULL;
    assert_ok(cloche_client_open(options, &client, NULL));
    return client;
}

/* Gives the result's JSON, or else the error's type and message. It lasts until the next call. */
static const char *call(struct cloche_client *client, const char *operation, const char *args)
{
    static char said[1 << 14];
    auto_json json_t *parsed = parse(args);
    auto_free char *text = json_dumps(parsed, 0);
    auto_free char *result = NULL;
    struct cloche_error error;
    if (cloche_call(client, operation, text, NULL, &result, &error) < 0)
        assert_ok(text_format(said, sizeof(said), "%s: %s", error.type, error.message));
    else
        assert_ok(text_format(said, sizeof(said), "%s", result));
    for (char *quote = said; (quote = strchr(quote, '"'));)
        *quote = '\'';
    return said;
}

#define assert_answer(client, operation, args, part)        \
    do {                                                    \
        const char *answer = call(client, operation, args); \
        assert_mentions(answer, part);                      \
    } while (0)

static void a_client_in_memory_touches_no_disk(void **state)
{
    assert_ok(setenv("CLOCHE_HOME", "home", 1));
    auto_client struct cloche_client *client = open_client(IN_MEMORY());
    assert_answer(client, "sandbox.create", "{'name':'a','mock':{'files':{'f':'1'}}}",
                  "'provider':'mock'");
    assert_answer(client, "file.copy", "{'sandbox':'a','path':'f','to':'d/g','parents':true}",
                  "'entries':1");
    assert_answer(client, "file.read", "{'sandbox':'a','path':'d/g'}", "'content':'1'");
    assert_answer(client, "sandbox.run", "{'argv':['x'],'mock':{'commands':[{'stdout':'hi'}]}}",
                  "'stdout':'hi'");
    assert_answer(client, "sandbox.create", "{'image':'host','provider':'native'}",
                  "native needs a disk");
    assert_answer(client, "volume.create", "{'name':'v'}",
                  "unsupported: volume.create needs a disk");
    assert_answer(client, "sandbox.fork", "{'sandbox':'a'}", "unsupported: the mock provider");
    assert_answer(client, "sandbox.diff", "{'sandbox':'a'}", "unsupported: the mock provider");
    assert_answer(client, "sandbox.apply", "{'sandbox':'a'}", "unsupported: the mock provider");
    assert_answer(client, "sandbox.remove", "{'sandbox':'a','force':true}", "'state':'removed'");
    assert_answer(client, "system.gc", "{}", "'purged_records':2");
    auto_dir DIR *here = dir_list(AT_FDCWD, ".");
    assert_null(dir_next(here));
}

static int answer_with_file(void *context, const char *id, const char *operation, const char *args,
                            char **result, struct cloche_error *err)
{
    char write[128];
    assert_string_equal(operation, "command.exec");
    assert_ok(
        text_format(write, sizeof(write), "{'sandbox':'%s','path':'made','content':'by it'}", id));
    assert_answer(*(struct cloche_client **)context, "file.write", write, "'bytes_written':5");
    *result = strdup(strstr(args, "bad") ? "[" : "{\"stderr\":\"called\",\"exit_code\":2}");
    return strstr(args, "refuse") ? error_typed(err, -EIO, "mine", "not now") : 0;
}

static void a_callback_answers_what_the_script_does_not(void **state)
{
    auto_client struct cloche_client *client =
        open_client(IN_MEMORY(.mock_callback = answer_with_file, .mock_context = &client));
    auto_sandbox struct cloche_sandbox *sandbox = NULL;
    AUTO(cloche_result_free_at) struct cloche_result *result = NULL;
    const char *script = "{\"mock\":{\"commands\":[{\"match\":\"known\",\"exit_code\":9}]}}";
    assert_ok(cloche_sandbox_create(
        client, NULL, &CLOCHE_SANDBOX_OPTIONS(.name = "a", .json = script), &sandbox, NULL));
    assert_ok(cloche_sandbox_run(sandbox, (const char *[]){ "make", NULL }, NULL, &result, NULL));
    assert_int_equal(result->exit_code, 2);
    assert_string_equal(result->stderr_data, "called");
    assert_answer(client, "file.read", "{'sandbox':'a','path':'made'}", "by it");
    assert_answer(client, "command.exec", "{'sandbox':'a','argv':['known']}", "'exit_code':9");
    assert_answer(client, "command.exec", "{'sandbox':'a','argv':['refuse']}", "mine: not now");
    assert_answer(client, "command.exec", "{'sandbox':'a','argv':['bad']}", "not a JSON object");
}

struct cloud {
    struct buffer heard;
    const char *status;
};

static int serve_cloud(void *context, const char *id, const char *operation, const char *args,
                       char **result, struct cloche_error *err)
{
    struct cloud *cloud = context;
    const char *const answers[][2] = { { "sandbox.status", cloud->status },
                                       { "command.exec", "{\"stdout\":\"remote\"}" },
                                       { "file.read", "{\"content\":{\"base64\":\"aGk=\"}}" },
                                       { "sandbox.metrics", "{\"processes\":7}" } };
    if (!text_equal(operation, "sandbox.status"))
        buffer_add_format(&cloud->heard, "%s%s ", operation, strstr(args, "marked") ? "!" : "");
    for (size_t i = 0; i < ARRAY_SIZE(answers); i++)
        if (text_equal(operation, answers[i][0]) && answers[i][1])
            *result = strdup(answers[i][1]);
    return text_equal(operation, "file.stat") ? -ENOENT : 0;
}

static void a_provider_of_one_s_own_is_held_to_its_features(void **state)
{
    struct cloud cloud = { 0 };
    auto_client struct cloche_client *client = open_client(IN_MEMORY());
    struct cloche_provider provider =
        CLOCHE_PROVIDER(.name = "cloud", .call = serve_cloud, .context = &cloud,
                        .features = (const char *[]){ "snapshots", NULL });
    assert_int_equal(cloche_client_add_provider(client, &provider, NULL), -EINVAL);
    provider.features = (const char *[]){ "images", "memory_limit", NULL };
    assert_ok(cloche_client_add_provider(client, &provider, NULL));
    assert_int_equal(cloche_client_add_provider(client, &provider, NULL), -EEXIST);

    assert_answer(client, "provider.list", "{}", "'name':'cloud'");
    assert_answer(client, "sandbox.create", "{'provider':'cloud','pids':1}",
                  "unsupported: pids: the cloud provider");
    assert_answer(client, "sandbox.create",
                  "{'provider':'cloud','name':'a','image':'marked','memory_bytes':8388608}",
                  "'running'");
    assert_answer(client, "command.exec", "{'sandbox':'a','script':'marked'}", "'stdout':'remote'");
    assert_answer(client, "sandbox.logs", "{'sandbox':'a'}", "'data':'remote'");
    assert_answer(client, "file.write", "{'sandbox':'a','path':'f','content':'marked'}", "{");
    assert_answer(client, "file.read", "{'sandbox':'a','path':'f'}", "'content':'hi'");
    assert_answer(client, "file.exists", "{'sandbox':'a','path':'f'}", "'exists':false");
    assert_answer(client, "sandbox.pause", "{'sandbox':'a'}", "cannot give a pause");
    assert_answer(client, "sandbox.stop", "{'sandbox':'a'}", "'state':'stopped'");
    assert_answer(client, "sandbox.start", "{'sandbox':'a'}", "'state':'running'");
    assert_string_equal(buffer_text(&cloud.heard),
                        "sandbox.start! command.exec! file.write! file.read file.stat sandbox.stop "
                        "sandbox.start! ");
    assert_answer(client, "sandbox.metrics", "{'sandbox':'a'}", "'processes':7");
    cloud.heard.size = 0;
    cloud.status = "{\"state\":\"missing\"}";
    assert_answer(client, "sandbox.get", "{'sandbox':'a'}", "'reason':'missing'");
    assert_answer(client, "sandbox.remove", "{'sandbox':'a'}", "'state':'removed'");
    assert_string_equal(buffer_text(&cloud.heard), "sandbox.remove ");
    buffer_clear(&cloud.heard);
}

static void a_store_of_one_s_own_answers_as_sqlite_does(void **state)
{
    static const char *const steps[][3] = {
        { "sandbox.create", "{'name':'a','labels':{'k':'v'},'owner':'o'}", "'version':2" },
        { "sandbox.create", "{'name':'a'}", "already_exists: a sandbox called 'a'" },
        { "sandbox.create", "{'name':'x'}", "'running'" },
        { "sandbox.list", "{'limit':1}", "'name':'x'" },
        { "sandbox.list", "{'cursor':'2'}", "'name':'a'" },
        { "sandbox.list", "{'labels':{'k':'other'}}", "'items':[]" },
        { "sandbox.list", "{'labels':{'k':'v'},'owner':'o','provider':'mock'}", "'name':'a'" },
        { "sandbox.update", "{'sandbox':'a','if_version':1}", "version_conflict" },
        { "sandbox.update", "{'sandbox':'a','if_version':2,'labels':{'k':'w'}}", "'k':'w'" },
        { "sandbox.stop", "{'sandbox':'x'}", "'stopped'" },
        { "sandbox.list", "{'states':['stopped']}", "'name':'x'" },
        { "sandbox.remove", "{'sandbox':'x'}", "'removed'" },
        { "sandbox.remove", "{'sandbox':'x'}", "'removed'" },
        { "sandbox.get", "{'sandbox':'x'}", "sandbox_not_found" },
        { "sandbox.create", "{'name':'x'}", "'running'" },
        { "system.gc", "{}", "'purged_records':1" },
    };
    struct shelf shelf = { 0 };
    struct cloche_store store =
        CLOCHE_STORE(.context = &shelf, .put = put, .scan = scan, .erase = erase);
    auto_client struct cloche_client *usual = open_client(IN_MEMORY());
    auto_client struct cloche_client *own = open_client(IN_MEMORY(.store = &store));
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        assert_answer(usual, steps[i][0], steps[i][1], steps[i][2]);
        assert_answer(own, steps[i][0], steps[i][1], steps[i][2]);
    }
    char by_prefix[64];
    assert_ok(text_format(by_prefix, sizeof(by_prefix), "{'sandbox':'%.9s'}", shelf.records[0].id));
    assert_answer(own, "sandbox.get", by_prefix, "'name':'a'");
    shelf.broken = true;
    assert_answer(own, "sandbox.create", "{}", "the store: the shelf has fallen");
    for (size_t i = 0; i < MOST_RECORDS; i++)
        forget(&shelf.records[i]);
}

RUN_TESTS(in_scratch(a_client_in_memory_touches_no_disk),
          cmocka_unit_test(a_callback_answers_what_the_script_does_not),
          cmocka_unit_test(a_provider_of_one_s_own_is_held_to_its_features),
          cmocka_unit_test(a_store_of_one_s_own_answers_as_sqlite_does))
