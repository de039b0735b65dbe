#include "ps/shard/optimizer.h"
