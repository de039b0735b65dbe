#include "ps/checkpoint/catalog.h"
