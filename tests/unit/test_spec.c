#include "model/features.h"
#include "model/spec.h"
#include "model/state.h"
#include "unit.h"

static int check(const char *members, struct cloche_error *err)
{
    char text[512];
    assert_ok(text_format(text, sizeof(text), "{'image':'host',%s}", members));
    auto_json json_t *spec = parse(text);
    int r = schema_check(spec_fields, spec, err);
    return r < 0 ? r : spec_check(spec, err);
}

static void limits_hold_at_their_value_and_not_past_it(void **state)
{
    struct cloche_error error;
    assert_ok(check("'memory_bytes':4194304,'cpus':0.01,'pids':1,'user':null", &error));
    assert_int_equal(check("'memory_bytes':4194303", &error), -EINVAL);
    assert_int_equal(check("'cpus':0.009", &error), -EINVAL);
    assert_int_equal(check("'pids':0", &error), -EINVAL);
}

static void a_refusal_names_the_field_and_the_cause(void **state)
{
    static const char *const cases[][3] = {
        { "'memroy':1", "memroy", "unknown field" },
        { "'memroy':1", "memroy", ", memory_bytes, " },
        { "'network':'none'", "network", "the fields are mode, " },
        { "'pids':'9'", "pids", "whole number" },
        { "'security':'lax'", "security", "default, restricted" },
        { "'env':{'A=B':'c'}", "env", "no '='" },
        { "'env':{'A':'\\u0000'}", "env", "NUL" },
        { "'workdir':{'base64':'!'}", "workdir", "base64" },
        { "'ulimits':{'files':{'soft':1}}", "ulimits", "nofile" },
        { "'ulimits':{'as':{'soft':-1,'hard':9}}", "ulimits", "above the hard limit" },
        { "'mounts':[{'type':'bind','source':'/a','target':'//proc/./1'}]", "mounts", "/proc" },
        { "'mounts':[{'type':'bind','source':'/a','target':'/a/../dev'}]", "mounts", "'..'" },
        { "'mounts':[{'type':'bind','source':'/a','target':'/t'}],'nested_userns':true",
          "nested_userns", "read-only" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cloche_error error;
        assert_int_equal(check(cases[i][0], &error), -EINVAL);
        assert_string_equal(error.field, cases[i][1]);
        assert_mentions(error.message, cases[i][2]);
    }
}

static void what_a_provider_cannot_enforce_is_named(void **state)
{
    static const struct {
        const char *args;
        const char *field;
        enum feature feature;
    } cases[] = {
        { "{'pids':5}", "pids", FEATURE_PIDS },
        { "{'main':{'tty':true}}", "tty", FEATURE_TERMINALS },
        { "{'on_expiry':'pause'}", "on_expiry", FEATURE_PAUSE },
        { "{'network':{'mode':'airgapped'}}", "network", FEATURE_NETWORK_NONE },
        { "{'network':{}}", "network", FEATURE_NETWORK_PUBLIC },
        { "{'network':{'mode':'all','default_action':'deny'}}", "network", FEATURE_NETWORK_RULES },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_json json_t *args = parse(cases[i].args);
        struct lack lack = features_lacking(args, ~(UINT64_C(1) << cases[i].feature));
        assert_string_equal(lack.field, cases[i].field);
        assert_int_equal(lack.feature, cases[i].feature);
        assert_null(features_lacking(args, UINT64_MAX).field);
    }
    auto_json json_t *nothing = parse("{'tty':false,'ports':[],'user':null}");
    assert_null(features_lacking(nothing, 0).field);
}

static void a_removed_sandbox_stays_removed(void **state)
{
    for (enum state to = 0; to < STATE_REMOVED; to++) {
        assert_false(state_may_become(STATE_REMOVED, to));
        assert_true(state_may_become(to, STATE_REMOVING));
    }
    assert_false(state_may_become(STATE_STOPPED, STATE_RUNNING));
}

RUN_TESTS(cmocka_unit_test(limits_hold_at_their_value_and_not_past_it),
          cmocka_unit_test(a_refusal_names_the_field_and_the_cause),
          cmocka_unit_test(what_a_provider_cannot_enforce_is_named),
          cmocka_unit_test(a_removed_sandbox_stays_removed))
