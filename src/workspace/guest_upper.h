/*
 * The upper layer of the overlay that a workspace is on. Whatever changes is first copied up to it, with
 * every directory above, so a name that it lacks is still as the lower layers have it. That is the lower
 * layers' file of the same path, unless a directory above was renamed or something is mounted there.
 *
 * Each of these returns a descriptor, or a negative errno if there is any doubt that the names which the
 * directory lacks are such files. The caller must then look at everything below.
 */
#pragma once

/* For the absolute path @workspace, which is open as @root. @layer, which may be -1, has the same top as we.
 */
int upper_open_workspace(int layer, const char *workspace, int root);
/* For the directory @name in @upper, which is what one of these returned. */
int upper_open_below(int upper, const char *name);
