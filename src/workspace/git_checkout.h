/* What checking a commit out would write. A tree may name another many times, so a few can stand for
 * billions. */
#pragma once

#include "base/error.h"

/*
 * Reads what `git ls-tree -r -t -z` prints, with or without -l, from @listing. Fails with -EFBIG as soon as
 * it is more than a workspace may have.
 */
int git_checkout_check(int listing, Error *err);
