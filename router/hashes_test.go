package router

import "testing"

func TestHashesOfApple(t *testing.T) {
	want := map[string]uint32{
		"fnv1a_64": 1488911807, "fnv1_64": 473199127, "fnv1_32": 67176023, "fnv1a_32": 280767167,
		"md5": 3195025439, "crc32a": 2838417488, "crc32": 10542, "crc16": 3662830516,
		"murmur": 4142305122, "one_at_a_time": 2297466611, "hsieh": 3738850110, "jenkins": 1442444624,
	}
	for _, name := range Hashes() {
		if got := (Spec{Hash: name}).keyHash().sum([]byte("apple")); got != want[name] {
			t.Errorf("%s = %d, want %d", name, got, want[name])
		}
	}
}
