-- In a script, so that a sharding proxy sends it whole to the shard of its keys.
return redis.call('MGET', unpack(KEYS))
