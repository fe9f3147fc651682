#pragma once

#include "workspace/focus.h"
#include "workspace/manifest.h"
#include "workspace/scope.h"

/*
 * Adds to @changes every path below @root that is not as @known has it. A file is read only if its
 * size or one of its times differs. What cannot be read is an error, never a deletion.
 * A file that proves unchanged gets its new stamp in @known, and then the result is 1.
 * @upper is from upper_open_workspace(). Unless it is negative, what a layer still shows is passed over.
 */
int guest_scan(int root, int upper, const Scope *scope, const Focus *focus, Manifest *known,
               Manifest *changes, Error *err);
