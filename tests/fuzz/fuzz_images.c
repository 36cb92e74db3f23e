/* What a registry says: names, challenges, and an image's config. */
#include "base/text.h"
#include "fuzz.h"
#include "registry/registry.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = strndup((const char *)data, size);
    struct cloche_error err;
    struct reference first;
    struct reference again;
    if (reference_parse(text, &first, &err) == 0) {
        REQUIRE(!strpbrk(first.repository, "?#%@: ") && !strpbrk(first.registry, "?#%@/ "));
        /* A name means the same when it is read back. */
        REQUIRE(reference_parse(first.name, &again, &err) == 0 &&
                (text_equal(first.registry, again.registry) &&
                 text_equal(first.repository, again.repository)));
    }
    char value[16];
    REQUIRE(challenge_parameter(text, "realm", value, sizeof(value)) == (strlen(value) > 0));

    auto_free struct recipe *recipe = calloc(1, sizeof(*recipe));
    auto_json json_t *stack = NULL;
    recipe->config = (struct buffer){ (uint8_t *)data, size };
    if (config_to_stack(recipe, &stack, &err) == 0) {
        auto_json json_t *config = json_object();
        REQUIRE(config_from_stack(stack, config) == 0);
    }
    return 0;
}
