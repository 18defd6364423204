/* How work that runs in a worker says where it is. */
#pragma once

struct progress {
    /* `phase` is a literal that reads well after "while". `fraction` is of the whole case, or NaN
     * to leave it as it was. */
    void (*report)(struct progress *, const char *phase, double fraction, const char *note);
};
