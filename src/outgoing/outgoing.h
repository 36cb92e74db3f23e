/* What all of our requests through libcurl have in common. */
#pragma once

#include <curl/curl.h>

#include "base/cleanup.h"

/* Adds "NAME: VALUE", which ends at its first line break: a value cannot start another header.
 * Returns false if there is no memory, and *list is then as it was. */
MUST_CHECK __attribute__((format(printf, 2, 3))) bool outgoing_add_header(struct curl_slist **list,
                                                                          const char *format, ...);

/* Allows HTTP and HTTPS, trusts SSL_CERT_FILE, and lets no proxy stand before a local server. */
void outgoing_set_route(CURL *easy, bool local);
