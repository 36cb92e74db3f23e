/* An approved request, made again at its origin in a tab that no site's script runs in. Chromium
 * checks it and signs it there. The authenticator, and the key in it, go with the tab.
 *
 * That tab's page has no certificate, which the policy AllowWebAuthnWithBrokenTlsCerts excuses.
 * This is safe only because SSLErrorOverrideAllowed lets no page with a bad one load at all. */
#include "pilot/passkeys.h"

static int add_authenticator(struct task *task, const json_t *request, json_t **out)
{
    const char *link = task->tab->main.link;
    return cdp_call(task, out, link, "WebAuthn.addVirtualAuthenticator",
                    "{s{ss ss ss sb sb sb sb}}", "options", "protocol", "ctap2", "ctap2Version",
                    "ctap2_1", "transport", get_flag(request, "roaming") ? "usb" : "internal",
                    "hasResidentKey", true, "hasUserVerification", true, "isUserVerified", true,
                    "automaticPresenceSimulation", true);
}

static int lend_key(struct task *task, const char *authenticator, const json_t *key)
{
    return cdp_call(task, NULL, task->tab->main.link, "WebAuthn.addCredential",
                    "{ss s{sO sO sO sO sO sb}}", "authenticatorId", authenticator, "credential",
                    "credentialId", get_member(key, "credential_id"), "rpId",
                    get_member(key, "rp_id"), "privateKey", get_member(key, "private_key"),
                    "userHandle", get_member(key, "user_handle"), "signCount",
                    get_member(key, "sign_count"), "isResidentCredential", true);
}

static int read_key(struct task *task, const char *authenticator, json_t **out)
{
    auto_json json_t *found = NULL;
    int r = cdp_call(task, &found, task->tab->main.link, "WebAuthn.getCredentials", "{ss}",
                     "authenticatorId", authenticator);
    if (r < 0)
        return r;
    const json_t *key = json_array_get(get_member(found, "credentials"), 0);
    *out = json_pack("{sO sO sO sO}", "credential_id", get_member(key, "credentialId"),
                     "private_key", get_member(key, "privateKey"), "user_handle",
                     get_member(key, "userHandle"), "sign_count", get_member(key, "signCount"));
    return *out ? 0 : task_fail(task, "internal", "the browser's authenticator has no key");
}

static int perform_in_tab(struct task *task, const json_t *request, const json_t *key,
                          json_t **outcome, json_t **key_after)
{
    auto_json json_t *added = NULL;
    auto_json json_t *said = NULL;
    auto_buffer struct buffer text = { 0 };
    json_write(request, &text);
    int r = buffer_text(&text) ? navigation_go(task, get_text(request, "origin")) : task_oom(task);
    if (r == 0)
        r = add_authenticator(task, request, &added);
    const char *authenticator = get_text(added, "authenticatorId");
    if (r == 0 && key)
        r = lend_key(task, authenticator, key);
    if (r == 0)
        r = script_call(task, &(struct element){ task->tab->main }, "performRequest",
                        (char *)text.data, &said);
    if (r == 0 && get_text(said, "credential"))
        r = read_key(task, authenticator, key_after);
    if (r == 0)
        *outcome = take_ptr(&said);
    return r;
}

int authenticator_perform(struct task *task, const json_t *request, const json_t *key,
                          json_t **outcome, json_t **key_after)
{
    int r = storage_open_tab(task);
    if (r < 0)
        return r;
    r = perform_in_tab(task, request, key, outcome, key_after);
    target_close(task->pilot, take_ptr(&task->tab));
    return r;
}
