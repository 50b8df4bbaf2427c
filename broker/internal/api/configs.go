package api

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/groups"
	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/broker/internal/transactions"
	"github.com/millrace-io/millrace/broker/internal/wire"
)

type config = kmsg.DescribeConfigsResponseResourceConfig

var settingNames = slices.Sorted(maps.Keys(log.Settings))

func errNoValue(name string) error { return refusal.New(kerr.InvalidConfig, "%q has no value", name) }

func topicConfigs(values map[string]string) []config {
	configs := make([]config, len(settingNames))
	for i, name := range settingNames {
		setting := log.Settings[name]
		configs[i] = config{Name: name, Value: new(setting.Default), IsDefault: true, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: setting.Type}
		if value, set := values[name]; set {
			configs[i].Value, configs[i].IsDefault, configs[i].Source = &value, false, kmsg.ConfigSourceDynamicTopicConfig
		}
	}
	return configs
}

// brokerConfigs are our settings under the names that tools look for.
func (s *session) brokerConfigs() (configs []config) {
	values := map[string]any{
		"auto.create.topics.enable":    s.AutoCreateTopics,
		"broker.id":                    nodeID,
		"default.replication.factor":   1,
		"delete.topic.enable":          true,
		"group.max.session.timeout.ms": groups.MaxSessionTimeout.Milliseconds(),
		"group.min.session.timeout.ms": groups.MinSessionTimeout.Milliseconds(),
		"log.cleanup.policy":           log.Settings["cleanup.policy"].Default,
		"log.dirs":                     s.Dir,
		"log.message.timestamp.type":   log.Settings["message.timestamp.type"].Default,
		"log.retention.bytes":          log.Settings["retention.bytes"].Default,
		"log.retention.ms":             log.Settings["retention.ms"].Default,
		"log.segment.bytes":            log.Settings["segment.bytes"].Default,
		"message.max.bytes":            log.Settings["max.message.bytes"].Default,
		"min.insync.replicas":          1,
		"node.id":                      nodeID,
		"num.partitions":               s.DefaultPartitions,
		"socket.request.max.bytes":     wire.MaxProduceBytes,
		"transaction.max.timeout.ms":   transactions.MaxTimeout.Milliseconds(),
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		configs = append(configs, config{
			Name: name, Value: new(fmt.Sprint(values[name])), ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig, ConfigType: kmsg.ConfigTypeString,
		})
	}
	return configs
}

func (s *session) configs(kind kmsg.ConfigResourceType, name string) ([]config, error) {
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		t, err := s.topic(name, [16]byte{}, false)
		if err != nil {
			return nil, err
		}
		return topicConfigs(t.Settings()), nil
	case kind == kmsg.ConfigResourceTypeBroker && name == "": // the cluster's dynamic defaults
		return nil, nil
	case kind == kmsg.ConfigResourceTypeBroker && name == strconv.Itoa(nodeID):
		return s.brokerConfigs(), nil
	default:
		return nil, refusal.New(kerr.InvalidRequest, "only topics and broker %d have settings", nodeID)
	}
}

func (s *session) describeConfigs(req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) {
	type resource struct {
		kind kmsg.ConfigResourceType
		name string
	}
	described := map[resource]bool{}
	for _, r := range req.Resources {
		if described[resource{r.ResourceType, r.ResourceName}] {
			continue
		}
		described[resource{r.ResourceType, r.ResourceName}] = true
		configs, err := s.configs(r.ResourceType, r.ResourceName)
		result := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = refusal.Explain(err)
		for _, c := range configs {
			if len(r.ConfigNames) > 0 && !slices.Contains(r.ConfigNames, c.Name) {
				continue
			}
			if req.IncludeSynonyms {
				c.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: c.Name, Value: c.Value, Source: c.Source}}
			}
			result.Configs = append(result.Configs, c)
		}
		resp.Resources = append(resp.Resources, result)
	}
}

// alter has edit change a copy of a topic's settings, and keeps the result if it is sound.
func (s *session) alter(kind kmsg.ConfigResourceType, name string, validateOnly bool, edit func(values map[string]string) error) error {
	if kind != kmsg.ConfigResourceTypeTopic {
		return refusal.New(kerr.InvalidRequest, "only a topic's settings can be changed; the broker's are given when it starts")
	}
	t, err := s.ownTopic(name, [16]byte{}, false)
	if err != nil {
		return err
	}
	values := t.Settings()
	if err := edit(values); err != nil {
		return err
	}
	if err = log.CheckSettings(values); err == nil && !validateOnly {
		s.Log.Alter(t, int32(len(t.Partitions)), values)
	}
	return err
}

func (s *session) alterConfigs(req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	for _, r := range req.Resources {
		result := kmsg.AlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = refusal.Explain(s.alter(r.ResourceType, r.ResourceName, req.ValidateOnly, func(values map[string]string) error {
			clear(values)
			for _, c := range r.Configs {
				if c.Value != nil {
					values[c.Name] = *c.Value
				}
			}
			return nil
		}))
		resp.Resources = append(resp.Resources, result)
	}
}

func (s *session) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	for _, r := range req.Resources {
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = refusal.Explain(s.alter(r.ResourceType, r.ResourceName, req.ValidateOnly, func(values map[string]string) error {
			for _, c := range r.Configs {
				if err := editSetting(values, c); err != nil {
					return err
				}
			}
			return nil
		}))
		resp.Resources = append(resp.Resources, result)
	}
}

func editSetting(values map[string]string, c kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	switch {
	case c.Op == kmsg.IncrementalAlterConfigOpDelete:
		delete(values, c.Name)
		return nil
	case c.Value == nil:
		return errNoValue(c.Name)
	case c.Op == kmsg.IncrementalAlterConfigOpSet:
		values[c.Name] = *c.Value
	case c.Op != kmsg.IncrementalAlterConfigOpAppend && c.Op != kmsg.IncrementalAlterConfigOpSubtract:
		return refusal.New(kerr.InvalidRequest, "unknown operation %d on %q", c.Op, c.Name)
	case log.Settings[c.Name].Type != kmsg.ConfigTypeList:
		return refusal.New(kerr.InvalidConfig, "%q is not a list", c.Name)
	default:
		old, set := values[c.Name]
		if !set {
			old = log.Settings[c.Name].Default
		}
		given := log.SplitList(*c.Value)
		items := slices.DeleteFunc(log.SplitList(old), func(item string) bool { return slices.Contains(given, item) })
		if c.Op == kmsg.IncrementalAlterConfigOpAppend {
			items = append(items, given...)
		}
		values[c.Name] = strings.Join(items, ",")
	}
	return log.CheckSettings(map[string]string{c.Name: values[c.Name]})
}
